//go:build linux

package mesos

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

func newImageCluster(t *testing.T) (*podbed.Node, *node, *framework) {
	bed := podbed.New(t)
	n := started(t, bed.Node)
	policy := fmt.Sprintf("[anonymous]\nread-only-paths = [%q]\nwritable-paths = [%q]\n", n.Dir+"/given", n.Dir+"/writable")
	return bed, n, shimFor(t, n, "--policy", testbed.PolicyFile(t, policy)).subscribe("")
}

// requireServes fetches busybox's page from the address in a status.
func requireServes(t *testing.T, status *mesos.TaskStatus) {
	address := status.GetContainerStatus().GetNetworkInfos()[0].GetIpAddresses()[0].GetIpAddress()
	require.Regexp(t, `^10\.88\.`, address)
	testbed.Eventually(t, "the task serves", func() bool {
		response, err := http.Get("http://" + address)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		return string(page) == "hello\n"
	})
}

func TestImages(t *testing.T) {
	bed, n, f := newImageCluster(t)
	echo := bed.Registry.Push("echo:1", registry.Image(t, v1.Config{Entrypoint: []string{"echo", "entry"}, Cmd: []string{"default"}}, podbed.Base(t)))
	docker, unified := `container {type: DOCKER docker {image: "`+echo+`"}} `, `container {type: MESOS mesos {image {type: DOCKER docker {name: "`+echo+`"}}}} `
	require.NoError(t, os.WriteFile(n.Dir+"/given", []byte("from the host\n"), 0o644))
	for i, test := range []struct{ value, more, want string }{
		{"cat /var/www/index.html", docker, "hello\n"},
		{"", docker + `command {shell: false}`, "entry default\n"},
		{"", docker + `command {shell: false arguments: "given"}`, "entry given\n"},
		{"echo", docker + `command {shell: false arguments: ["a", "b"]}`, "entry echo a b\n"},
		{"echo", unified + `command {shell: false arguments: ["echo", "b"]}`, "b\n"},
		{"cat /in; ! touch /in", `container {type: DOCKER docker {image: "` + echo + `"} volumes {host_path: "` + n.Dir + `/given" container_path: "/in" mode: RO}}`, "from the host\n"},
	} {
		id := fmt.Sprint("task", i)
		f.launch(n, task(n, id, test.value, test.more))
		f.await(id, finished)
		require.Equal(t, test.want, n.stdout(f, id), test.more)
	}

	f.launch(n, task(n, "absent", "true", `container {type: DOCKER docker {image: "`+bed.Registry.Host+`/absent:1"}}`))
	require.Equal(t, mesos.TaskStatus_REASON_CONTAINER_LAUNCH_FAILED, f.await("absent", failed).GetReason())

	f.launch(n, task(n, "web", "exec httpd -f -h /var/www",
		`container {type: DOCKER docker {image: "`+echo+`" network: BRIDGE port_mappings {host_port: 31000 container_port: 80}}}
		resources {name: "ports" type: RANGES ranges {range {begin: 31000 end: 31000}}}`))
	requireServes(t, f.await("web", running))
	require.Contains(t, run(t, "iptables", "-t", "nat", "-S"), "--dport 31000")
}

func TestAnImagesConfigOpensItsRegistryForOneFramework(t *testing.T) {
	bed, n, f := newImageCluster(t)
	bed.Registry.Intercept(registry.RequireLogin("me", "canary"))
	image := func(config string) string {
		return `container {type: MESOS mesos {image {type: DOCKER docker {name: "` + bed.Busybox + `" ` + config + `}}}}`
	}
	login := fmt.Sprintf(`{"auths": {%q: {"username": "me", "password": "canary"}}}`, bed.Registry.Host)
	require.Equal(t, "ran\n", f.output(n, "with", "echo ran", image(fmt.Sprintf(`config {value {data: %q}}`, login))))
	require.Equal(t, "ran\n", f.output(n, "again", "echo ran", image("")))

	f.launch(n, task(n, "reference", "true", image("config {}")))
	require.Contains(t, f.await("reference", invalid).GetMessage(), "secret by reference")
	taskctl := exec.Command(bed.Bin+"/taskctl", "--endpoint", bed.Socket, "run", "--image", bed.Busybox, "true")
	output, _ := taskctl.CombinedOutput()
	require.Contains(t, string(output), "pull access denied")
	require.NotContains(t, bed.Log(), "canary")
}

func TestAGroupOfImagesSharesANetwork(t *testing.T) {
	bed, n, f := newImageCluster(t)
	image := `container {type: MESOS mesos {image {type: DOCKER docker {name: "` + bed.Busybox + `"}}}
		volumes {container_path: "/box" mode: RW source {sandbox_path {type: PARENT path: "box"}}}}`
	f.accept(f.take(n, 4), groupOf(`container {type: MESOS network_infos {name: "any"}}`,
		task(n, "web", "echo hello >/box/index.html; exec httpd -f -h /box", image),
		task(n, "client", "until wget -q -O - http://127.0.0.1; do sleep 0.05; done; cat /box/index.html", image)))
	requireServes(t, f.await("web", running))
	f.await("client", finished)
	require.Equal(t, "hello\nhello\n", n.stdout(f, "client"))
}
