//go:build linux

package containers

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
)

type taskView struct {
	State, Reason, Sandbox, Image string
	Addresses                     []string
}

func (n *node) view(command, id string) (task taskView) {
	n.t.Helper()
	output, _ := n.taskctl(command, "-o", "json", id).Output()
	require.NoError(n.t, json.Unmarshal(output, &task), "%s", output)
	return task
}

func TestTasksRunFromImages(t *testing.T) {
	n := newNode(t)
	n.Start()
	image := n.registry.Push("greeter", registry.Image(t,
		v1.Config{Entrypoint: []string{"echo", "hello"}, Cmd: []string{"world"}, Env: []string{"A=image", "B=image"}, User: "www-data"}, base(t)))
	run := func(args ...string) string {
		return succeeds(t, n.taskctl(append([]string{"run", "--image", image}, args...)...))
	}
	require.Contains(t, fails(t, n.taskctl("run", "--image", image, "--pull", "never")), "pull it first")
	require.Equal(t, "hello world\n", run())
	require.Equal(t, "hello you\n", run("--use-entrypoint", "you"))
	require.Equal(t, "image task 33 /mnt/mesos/sandbox /mnt/mesos/sandbox\n",
		run("--id", "files", "-e", "B=task", "--shell", "echo $A $B $(id -u) $PWD $MESOS_SANDBOX | tee result"))
	require.Contains(t, read(t, n.view("inspect", "files").Sandbox+"/result"), "image task")
	require.Equal(t, "Seccomp:\t2\n", run("grep", "Seccomp:", "/proc/self/status"))
	require.Equal(t, "67108864\n50000 100000\n", run("--cpus", "0.5", "--cpu-limit", "0.5", "--mem", "64Mi", "--shell", readLimits))

	shared := string(n.newGate())
	write(t, shared+"/in", "data\n")
	require.Equal(t, "data\n", run("-v", shared+":/ro:RO", "-v", shared+":/rw", "--shell", "cat /ro/in; ! touch /ro/x 2>/dev/null && touch /rw/out"))
	require.FileExists(t, shared+"/out")
	require.Contains(t, fails(t, n.taskctl("run", "--image", image, "-v", shared+"/absent:/a")), "make it first")
	require.Contains(t, fails(t, n.taskctl("run", "-v", shared+":/a", "true")), "only with an image")
	require.Contains(t, fails(t, n.taskctl("run", "--image", "absent")), "check the name")

	fails(t, n.taskctl("run", "--id", "greedy", "--image", image, "--mem", "32Mi", "--shell", "sleep 0.3; dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 9999"))
	require.Equal(t, "REASON_CONTAINER_LIMITATION_MEMORY", n.view("inspect", "greedy").Reason)
	n.awaitClean()
}

func TestATaskOnTheCNINetworkOutlivesTheDaemon(t *testing.T) {
	n := newNode(t).start()
	succeeds(t, n.taskctl("run", "-d", "--id", "web", "--image", n.busybox, "--network", "CNI", "-p", "18080:80", "--hostname", "web", "--grace", "1h",
		"--shell", "hostname; trap 'exit 0' TERM; httpd -f -h /var/www & wait"))
	n.restart()
	task := n.view("inspect", "web")
	require.Len(t, task.Addresses, 1)
	awaitPage(t, task.Addresses[0])
	awaitPage(t, "10.88.0.1:18080")
	require.Equal(t, "web\n", succeeds(t, n.taskctl("logs", "web")))
	succeeds(t, n.taskctl("kill", "web"))
	require.Equal(t, "TASK_KILLED", n.view("wait", "web").State)
	n.awaitClean()
}

func TestATaskCanBeKilledInItsPull(t *testing.T) {
	n := newNode(t)
	n.Start()
	asked := make(chan struct{}, 100)
	n.registry.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		asked <- struct{}{}
		<-r.Context().Done()
	})
	begin(t, n.taskctl("run", "--id", "stuck", "--image", n.busybox), false)
	<-asked
	succeeds(t, n.taskctl("kill", "stuck"))
	require.Equal(t, "REASON_TASK_KILLED_DURING_LAUNCH", n.view("wait", "stuck").Reason)
	n.awaitClean()
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	n := newNode(t).start()
	require.NoError(t, os.RemoveAll(n.Dir+"/cni"))
	require.Contains(t, fails(t, n.taskctl("run", "--image", n.busybox, "--network", "cni", "true")), "install a network add-on")
	succeeds(t, n.taskctl("run", "--image", n.busybox, "true"))

	n.Flags = append(n.Flags, "--oci-runtime", "absent")
	n.restart()
	require.Contains(t, fails(t, n.taskctl("run", "--image", n.busybox, "true")), "install runc or crun")
	require.Contains(t, succeeds(t, n.crictl("info")), "install runc or crun")
	require.Equal(t, "plain", strings.TrimSpace(succeeds(t, n.taskctl("run", "echo", "plain"))))
}
