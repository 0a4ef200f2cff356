//go:build linux

package containers

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

func (n *node) imageTask(id, script string) *pb.TaskSpec {
	return &pb.TaskSpec{Id: id, Command: &pb.Command{Shell: script}, Container: &pb.Container{Image: n.busybox}, KillPolicy: &pb.KillPolicy{GracePeriod: durationpb.New(0)}}
}

func (n *node) launchSpec(spec *pb.TaskSpec) *pb.Task {
	n.t.Helper()
	got, err := n.LaunchTask(n.Ctx, &pb.LaunchTaskRequest{Spec: spec})
	require.NoError(n.t, err)
	require.NotNil(n.t, got.GetTask().GetStartTime(), got.GetTask().GetStatus().GetMessage())
	return got.GetTask()
}

func (n *node) endOf(task *pb.Task) *pb.Status {
	n.t.Helper()
	got, err := n.WaitTask(n.Ctx, &pb.WaitTaskRequest{Task: client.Ref(task)})
	require.NoError(n.t, err)
	return got.GetTask().GetStatus()
}

func (n *node) runIn(task *pb.TaskRef, script string) string {
	n.t.Helper()
	var output bytes.Buffer
	code, err := n.Client.Exec(n.Ctx, &pb.ExecStart{Task: task, Command: &pb.Command{Shell: script}}, client.Streams{Stdout: &output, Stderr: &output})
	require.NoError(n.t, err)
	require.Zero(n.t, code, output.String())
	return output.String()
}

func soon(check *pb.Check) *pb.HealthCheck {
	check.Delay, check.Interval = durationpb.New(0), durationpb.New(0)
	return &pb.HealthCheck{Check: check, GracePeriod: durationpb.New(time.Hour)}
}

func (n *node) awaitHealthy(task *pb.Task) {
	n.t.Helper()
	testbed.Eventually(n.t, task.GetSpec().GetId()+" is healthy", func() bool {
		got, err := n.GetTask(n.Ctx, &pb.GetTaskRequest{Task: client.Ref(task)})
		require.NoError(n.t, err)
		require.Nil(n.t, got.GetTask().GetFinishTime(), got.GetTask().GetStatus().GetMessage())
		return got.GetTask().GetStatus().GetHealthy()
	})
}

func TestAGroupSharesANetworkWithAndWithoutImages(t *testing.T) {
	n := newNode(t).start()
	const fetch = "./busybox wget -qO- http://127.0.0.1/"
	web := n.imageTask("web", "hostname >/www/index.html; exec httpd -f -h /www")
	web.HealthCheck = soon(&pb.Check{Probe: &pb.Check_Http{Http: &pb.HttpProbe{Port: 80}}})
	side := n.imageTask("side", "sleep 9999")
	side.Command.User = "www-data"
	side.HealthCheck = soon(&pb.Check{Probe: &pb.Check_Command{Command: &pb.Command{Shell: "test $(id -u) = 33 && wget -qO pages/copy http://127.0.0.1/"}}})
	plain := &pb.TaskSpec{Id: "plain", Command: &pb.Command{Shell: "until [ -e go ]; do sleep 0.05; done; " + fetch + "; exit 3"},
		HealthCheck: soon(&pb.Check{Probe: &pb.Check_Tcp{Tcp: &pb.TcpProbe{Port: 80}}})}
	got, err := n.LaunchTaskGroup(n.Ctx, &pb.LaunchTaskGroupRequest{Group: &pb.TaskGroup{
		Tasks: []*pb.TaskSpec{web, side, plain}, Network: pb.Network_NETWORK_CNI, Hostname: "together",
		PortMappings: []*pb.PortMapping{{HostPort: 18081, ContainerPort: 80}}, Volumes: []*pb.SharedVolume{{Name: "pages", ContainerPath: "/www"}},
	}})
	require.NoError(t, err)
	n.restart()
	tasks := got.GetTasks()
	for _, task := range tasks {
		n.awaitHealthy(task)
		require.Len(t, task.GetAddresses(), 1)
		require.Equal(t, tasks[0].GetAddresses(), task.GetAddresses())
	}
	require.Equal(t, "together\n", succeeds(t, exec.Command(podbed.Tool("busybox"), "wget", "-qO-", "http://10.88.0.1:18081/")))
	// The tools may be in root's home, which the task's own user cannot enter.
	succeeds(t, exec.Command("install", "-m", "755", podbed.Tool("busybox"), tasks[2].GetSandbox()))
	require.Equal(t, "together\n", n.runIn(client.Ref(tasks[2]), fetch))
	require.FileExists(t, tasks[2].GetSandbox()+"/pages/copy")

	// A launcher that has joined the group's network must not serve again.
	for range 3 {
		require.Contains(t, succeeds(t, n.taskctl("run", "cat", "/proc/net/dev")), podbed.Bridge)
	}
	write(t, tasks[2].GetSandbox()+"/go", "")
	require.EqualValues(t, 3, n.endOf(tasks[2]).GetExitCode())
	require.Equal(t, "together\n", read(t, tasks[2].GetSandbox()+"/stdout"))
	require.Equal(t, pb.TaskState_TASK_KILLED, n.endOf(tasks[0]).GetState())
	n.restart()
	n.awaitClean()
}

func TestATaskFromAnImageHasAllThatOthersHave(t *testing.T) {
	n := newNode(t, "--disk-interval", "50ms").start()
	spec := n.imageTask("a", `cat greeting; echo ${#KEY}; trap 'echo hup' HUP; read line; echo $line; seq 100000 >&2; while :; do sleep 0.05; done`)
	spec.Stdin, spec.OutputRotation = true, &pb.OutputRotation{MaxBytes: 64 << 10}
	spec.Command.User, spec.Command.Environment = "www-data", []*pb.EnvironmentVariable{{Name: "KEY", Value: "hidden", Secret: true}}
	spec.Uris = []*pb.Uri{{Value: write(t, n.Dir+"/greeting", "hello\n")}}
	amount := func(name string, mib float64) *pb.Resource {
		return &pb.Resource{Name: name, Value: &pb.Resource_Scalar{Scalar: mib}}
	}
	spec.Resources = []*pb.Resource{amount("mem", 32), amount("disk", 2)}
	task := n.launchSpec(spec)
	ref := client.Ref(task)
	n.restart()
	ctx, leave := context.WithCancel(n.Ctx)
	defer leave()
	go n.Client.Attach(ctx, ref, false, client.Streams{Stdin: strings.NewReader("typed\n"), Stdout: io.Discard, Stderr: io.Discard}) //nolint:errcheck // its effect is waited for
	awaitText := func(file, text string) {
		testbed.Eventually(t, file+" has "+text, func() bool {
			found, _ := os.ReadFile(task.GetSandbox() + "/" + file)
			return strings.HasSuffix(string(found), text)
		})
	}
	awaitText("stderr", "100000\n")
	require.Len(t, podbed.Glob(task.GetSandbox()+"/stderr.old/*"), 3)
	_, err := n.SignalTask(n.Ctx, &pb.SignalTaskRequest{Task: ref, Signal: "HUP"})
	require.NoError(t, err)
	awaitText("stdout", "hello\n6\ntyped\nhup\n")

	_, err = n.UpdateTaskResources(n.Ctx, &pb.UpdateTaskResourcesRequest{Task: ref, Resources: []*pb.Resource{amount("mem", 64), amount("cpus", 0.5)}, Limits: &pb.Limits{Cpus: new(0.5)}})
	require.NoError(t, err)
	n.restart()
	require.Equal(t, "67108864\n50000 100000\n", n.runIn(ref, readLimits))
	n.runIn(ref, "head -c 1500000 /dev/urandom >in-the-sandbox")
	_, _ = n.Client.Exec(n.Ctx, &pb.ExecStart{Task: ref, Command: &pb.Command{Shell: "head -c 1500000 /dev/urandom >/tmp/in-the-container"}}, client.Streams{})
	require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_DISK, n.endOf(task).GetReason())
	n.awaitClean()
}

func TestTheTaskAPIReachesIntoACRIContainer(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod().run("cat", func(config *cri.ContainerConfig) { config.Stdin = true })
	ref := &pb.TaskRef{FrameworkId: "cri", TaskId: c.id}
	require.Equal(t, "hello\n", n.runIn(ref, "cat /var/www/index.html"))
	var output bytes.Buffer
	require.NoError(t, n.Client.Attach(n.Ctx, ref, false, client.Streams{Stdin: strings.NewReader("typed\n"), Stdout: &output, Stderr: &output}))
	require.Equal(t, "typed\n", output.String())
}

func TestAPullCountsAsAUse(t *testing.T) {
	n := newNode(t).start()
	n.pull(n.busybox)
	file := podbed.Glob(n.DataDir + "/images/index/*.json")[0]
	require.NoError(t, os.Chtimes(file, time.Time{}, time.Now().Add(-48*time.Hour)))
	n.pull(n.busybox)
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.WithinDuration(t, time.Now(), info.ModTime(), time.Hour)
}

func TestOnlyUnusedImagesAreCollected(t *testing.T) {
	n := newNode(t, "--gc-delay", "1h", "--gc-interval", "20ms").startWithoutKubelet()
	unused := n.registry.Push("unused", registry.Image(t, v1.Config{}, registry.Layer(t, []registry.File{registry.Text("file", "text")})))
	count := func() int { return len(podbed.Glob(n.DataDir + "/images/index/*.json")) }
	age := func() {
		for _, file := range podbed.Glob(n.DataDir + "/images/index/*.json") {
			_ = os.Chtimes(file, time.Time{}, time.Now().Add(-2*time.Hour))
		}
	}
	task := n.launchSpec(n.imageTask("a", "sleep 9999"))
	succeeds(t, n.taskctl("pull", unused))
	n.KillDaemon()
	age()
	n.Start()
	testbed.Eventually(t, "one image and its layer are left", func() bool { return count() == 1 && len(podbed.Glob(n.DataDir+"/images/layers/*")) == 1 })
	require.Equal(t, "hello\n", n.runIn(client.Ref(task), "cat /var/www/index.html"))

	pod := n.runPod()
	succeeds(t, n.taskctl("kill", "a"))
	n.endOf(task)
	testbed.Eventually(t, "the task's files are gone", func() bool { return len(podbed.Glob(n.Dir+"/*/*/containers/*")) == 0 })
	for range 3 { // so that one collection lies wholly after an ageing
		age()
		require.NoError(t, os.MkdirAll(task.GetSandbox(), 0o755))
		testbed.Eventually(t, "a collection takes the sandbox", func() bool { return os.Chtimes(task.GetSandbox(), time.Time{}, time.Now().Add(-2*time.Hour)) != nil })
	}
	require.Equal(t, 1, count(), "with a pod on the node, images are the kubelet's")
	n.removePod(pod.id)
	testbed.Eventually(t, "no image is left", func() bool { age(); return count() == 0 })
}
