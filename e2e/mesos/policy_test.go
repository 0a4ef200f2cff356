//go:build linux

package mesos

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
	"tasklet/e2e/testbed"
)

// requireUnauthorized launches a task that must be refused with a message that has want.
func (f *framework) requireUnauthorized(n *node, more, want string) {
	f.t.Helper()
	f.launch(n, task(n, "refused", "true", more))
	var status *mesos.TaskStatus
	f.eventually("the launch is answered", func() bool {
		if updates := f.updates["refused"]; len(updates) > 0 {
			status = updates[0]
			delete(f.updates, "refused")
		}
		return status != nil
	})
	require.Equal(f.t, invalid, status.GetState(), more)
	require.Equal(f.t, mesos.TaskStatus_REASON_TASK_UNAUTHORIZED, status.GetReason(), more)
	require.Contains(f.t, status.GetMessage(), want)
}

// output runs a task to its end.
func (f *framework) output(n *node, id, command, more string) string {
	f.t.Helper()
	f.launch(n, task(n, id, command, more))
	f.await(id, finished)
	return n.stdout(f, id)
}

func hostVolume(image, path, mode string) string {
	return `container {type: DOCKER docker {image: "` + image + `"} volumes {host_path: "` + path + `" container_path: "/in" mode: ` + mode + `}}`
}

func TestByDefaultAFrameworkHasNoPowerOverTheHost(t *testing.T) {
	testbed.NeedCgroups(t)
	t.Parallel()
	n := started(t, testbed.NewNode(t, testbed.Driver(), "--default-user", "root"))
	// With no authentication, a principal is only a claim.
	c := shimFor(t, n, "--policy", testbed.PolicyFile(t, "[principals.ops]\nunlimited = true\n"))
	f := c.subscribe(`user: "root" principal: "ops"`)
	const nobody = `command {user: "nobody"} `
	for more, want := range map[string]string{
		``:                              `may not run as "root" on the host`,
		`command {user: "0:0"}`:         "add it to users under [anonymous] in the shim's --policy file",
		`command {user: "daemon"}`:      `one of ["nobody"]`,
		`command {user: "nobody:disk"}`: `may not run as "nobody:disk"`,
		`command {user: "nobody" uris {value: "file:///etc/shadow"}}`: "file of the node",
		hostVolume("registry.invalid/a", "/", "RO"):                   `may not mount "/"`,
	} {
		f.requireUnauthorized(n, more, want)
	}
	f.accept(f.take(n, 4), groupOf("", task(n, "allowed", "true", nobody), task(n, "root", "true", "")))
	require.Equal(t, mesos.TaskStatus_REASON_TASK_GROUP_UNAUTHORIZED, f.await("allowed", invalid).GetReason())
	tasks, err := n.Tasks(n.Ctx, "", true)
	require.NoError(t, err)
	require.Empty(t, tasks)

	require.Equal(t, "nobody\nNoNewPrivs:\t1\n", f.output(n, "nobody", "id -un; grep NoNewPrivs /proc/self/status", nobody))
	f.call(`type: TEARDOWN`)
	require.NotEqual(t, "0\n", c.subscribe("").output(n, "no user", "id -u", ""), "whatever the node's default")
}

func TestEachPrincipalHasItsOwnUsersAndPaths(t *testing.T) {
	testbed.NeedCgroups(t)
	credentials := filepath.Join(t.TempDir(), "credentials")
	require.NoError(t, os.WriteFile(credentials, []byte("ops a\nweb b\nother c\n"), 0o600))
	c := newCluster(t, 1, "--credentials", credentials, "--policy", testbed.PolicyFile(t, `
		[principals.ops]
		users = ["root"]
		[principals.wbe]
		[principals.web]
		users = ["daemon", "daemon:0"]
		read-only-paths = ["/etc/passwd"]`))
	require.True(t, c.logged("principal=wbe"), "a misspelt principal is pointed out")
	require.False(t, c.logged("principal=ops"))
	n := c.nodes[0]
	as := func(principal, secret string) *framework {
		return newFramework(t, "").subscribe(scheduler.Master{URL: c.master().URL, Principal: principal, Secret: secret})
	}
	const fetching = `command {user: "daemon" uris {value: "/etc/passwd"}}`

	ops := as("ops", "a")
	require.Equal(t, "0\n", ops.output(n, "root", "id -u", `command {user: "root"}`))
	ops.call(`type: TEARDOWN`)

	web := as("web", "b")
	require.Equal(t, "daemon\npasswd\n", web.output(n, "fetches", "id -un; ls passwd", fetching))
	web.requireUnauthorized(n, `command {user: "root"}`, `[principals."web"]`)
	web.launch(n, task(n, "root's group", "true", `command {user: "daemon:0"}`))
	require.Contains(t, web.await("root's group", failed).GetMessage(), "root", "the node has the last word")
	web.call(`type: TEARDOWN`)

	as("other", "c").requireUnauthorized(n, fetching, `[principals."other"]`)
}

func TestRootInAContainerKeepsToItsPaths(t *testing.T) {
	bed, n, f := newImageCluster(t)
	writable, readOnly := n.Dir+"/writable", n.Dir+"/given"
	require.NoError(t, os.Mkdir(writable, 0o755))
	require.NoError(t, os.MkdirAll(readOnly+"/beneath", 0o755))
	require.NoError(t, unix.Mount("tmpfs", readOnly+"/beneath", "tmpfs", 0, ""))
	defer func() { require.NoError(t, unix.Unmount(readOnly+"/beneath", 0)) }()
	const root = `command {user: "root"} `

	require.Equal(t, "0\n", f.output(n, "plants", "id -u; mkdir /in/real; echo kept >/in/real/file; ln -s /etc /in/link", root+hostVolume(bed.Busybox, writable, "RW")))
	require.Equal(t, "kept\nkept\n", f.output(n, "reads", "cat /in/file file",
		`command {uris {value: "`+writable+`/real/file"}} `+hostVolume(bed.Busybox, writable+"/real", "RW")))
	for id, more := range map[string]string{
		"mounts the link":   hostVolume(bed.Busybox, writable+"/link", "RW"),
		"mounts through it": hostVolume(bed.Busybox, writable+"/link/passwd", "RO"),
		"fetches through it": `command {uris {value: "` + writable + `/link/passwd"}}
			container {type: DOCKER docker {image: "` + bed.Busybox + `"}}`,
	} {
		f.launch(n, task(n, id, "exit 1", more))
		require.Contains(t, f.await(id, failed).GetMessage(), "symbolic link", id)
	}
	require.NoError(t, os.Remove(writable+"/link")) // The search for leftovers would find a host's /etc/containers.

	f.requireUnauthorized(n, hostVolume(bed.Busybox, readOnly, "RW"), "for writing")
	f.output(n, "writes", "touch /in/a /in/beneath/a; true", root+hostVolume(bed.Busybox, readOnly, "RO"))
	require.NoFileExists(t, readOnly+"/a")
	require.NoFileExists(t, readOnly+"/beneath/a")
	require.FileExists(t, writable+"/real/file", "a container's removal leaves its volume")
}

func TestRootInAContainerCannotReadTheHostsTraffic(t *testing.T) {
	bed, n, f := newImageCluster(t)
	hasNetRaw := fmt.Sprintf("set -- $(grep CapBnd /proc/self/status); echo $((0x$2 >> %d & 1))", unix.CAP_NET_RAW)
	for network, want := range map[string]string{"HOST": "0\n", "BRIDGE": "1\n"} {
		require.Equal(t, want, f.output(n, network, hasNetRaw, `container {type: DOCKER docker {image: "`+bed.Busybox+`" network: `+network+`}}`))
	}
}
