//go:build linux

package mesos

import (
	"fmt"
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
)

func TestDockerTasksRunAsUnderMesos(t *testing.T) {
	bed, n, f := newImageCluster(t)
	image := bed.Registry.Push("app:1", registry.Image(t, v1.Config{Entrypoint: []string{"echo", "entry"}, User: "www-data"}, podbed.Base(t)))
	docker := func(inDocker, beside string) string {
		return fmt.Sprintf(`container {type: DOCKER docker {image: %q %s} %s} `, image, inDocker, beside)
	}
	volume := func(host, at, mode string) string {
		return fmt.Sprintf(`volumes {host_path: %q container_path: %q mode: %s} `, host, at, mode)
	}
	const named = `volumes {container_path: "/db" mode: RW source {type: DOCKER_VOLUME docker_volume {name: "db"}}}`
	require.NoError(t, os.Mkdir(n.Dir+"/given", 0o755))
	require.NoError(t, os.WriteFile(n.Dir+"/given/app.conf", []byte("fetched\n"), 0o644))
	for i, test := range []struct{ value, more, want string }{
		{"id -u", docker(`parameters {key: "label" value: "MESOS_TASK_ID=x"}`, `linux_info {}`) + `command {user: "root"}`, "33\n"},
		{"id -u", docker(`parameters {key: "user" value: "root"}`, ``), "0\n"},
		{"--port=80", docker(``, ``) + `command {shell: false}`, "entry --port=80\n"},
		{"ip -o addr | grep -c eth0; true", docker(`network: HOST`, `network_infos {name: "n"}`), "0\n"},
		{"cat /etc/app.conf; touch /out/a; ls $MESOS_SANDBOX/made/here", docker(``, volume("app.conf", "/etc/app.conf", "RO")+volume("made/here", "/out", "RW")) +
			`command {uris {value: "` + n.Dir + `/given/app.conf"}}`, "fetched\na\n"},
		{"echo made", docker(``, volume(n.Dir+"/writable/new/folder", "/new", "RW")), "made\n"},
		{"echo kept >/db/rows", docker(``, named), ""},
		{"cat /db/rows", docker(``, named), "kept\n"},
		{"test -t 1 && printf $(ulimit -n)", docker(``, `tty_info {} rlimit_info {rlimits {type: RLMT_NOFILE soft: 99 hard: 99}}`), "99"},
		{"grep CapEff /proc/self/status", docker(``, `linux_info {effective_capabilities {capabilities: CHOWN}}`), "CapEff:\t0000000000000001\n"},
	} {
		id := fmt.Sprint("task", i)
		f.launch(n, task(n, id, test.value, test.more))
		f.await(id, finished)
		require.Equal(t, test.want, n.stdout(f, id), test.more)
	}
	require.DirExists(t, n.Dir+"/writable/new/folder")

	// A path that may only be read is not made, and no link is followed to make one.
	require.NoError(t, os.Symlink(n.Dir+"/given", n.Dir+"/writable/link"))
	for id, mount := range map[string]string{"unmade": volume(n.Dir+"/given/new", "/new", "RO"), "linked": volume(n.Dir+"/writable/link/new", "/new", "RW")} {
		f.launch(n, task(n, id, "true", docker(``, mount)))
		require.Contains(t, f.await(id, failed).GetMessage(), "cannot mount")
		require.NoDirExists(t, n.Dir+"/given/new")
	}
	run(t, "tar", "-C", n.Dir+"/writable", "-cf", n.Dir+"/given/links.tar", "link")
	f.launch(n, task(n, "planted", "true", docker(``, volume("link", "/out", "RW"))+`command {uris {value: "`+n.Dir+`/given/links.tar"}}`))
	require.Contains(t, f.await("planted", failed).GetMessage(), "link")

	for id, asked := range map[string]string{"privileged": `privileged: true`, "capable": `parameters {key: "cap-add" value: "SYS_ADMIN"}`} {
		f.launch(n, task(n, id, "true", docker(asked, ``)))
		require.Equal(t, mesos.TaskStatus_REASON_TASK_UNAUTHORIZED, f.await(id, mesos.TaskState_TASK_ERROR).GetReason())
	}
}
