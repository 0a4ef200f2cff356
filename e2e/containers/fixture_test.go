//go:build linux

package containers

import (
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

//go:embed testdata/version1.json
var version1 []byte

var newFixture = flag.String("fixture", "", "where TestMakeFixture saves what the programs under test store")

// fixture is all that a node has stored. It is at the default paths, which a test bed has for itself.
type fixture struct {
	// Attributes has each cgroup's, by its path beneath the root.
	Attributes map[string]map[string][]byte
	Files      map[string]string
}

const (
	fixtureImage  = "registry.test/fixture:1"
	fixtureLeases = "/var/lib/cni/networks/fixture"
	fixtureConfig = "/run/config.toml"
)

func newDefaultNode(t *testing.T) *node {
	n := newNode(t)
	if n.Driver != "cgroupfs" {
		t.Skip("the fixtures are of the driver cgroupfs")
	}
	root, err := cgroup.Resolve("/tasklet")
	require.NoError(t, err)
	require.Empty(t, glob(root.Home, "/run/tasklet/*", "/var/lib/tasklet/*"))
	n.CgroupRoot, n.Home, n.Workloads, n.RunDir, n.DataDir = "/tasklet", root, root, "/run/tasklet", "/var/lib/tasklet"
	checkLeftovers := n.AfterPurge
	n.AfterPurge = func() {
		checkLeftovers()
		require.NoError(t, errors.Join(os.RemoveAll(n.RunDir), os.RemoveAll(n.DataDir)))
	}
	return n
}

func (n *node) runTask(framework, id, script string) *pb.Task {
	n.t.Helper()
	spec := &pb.TaskSpec{Id: id, Command: &pb.Command{Shell: script}, Resources: []*pb.Resource{{Name: "mem", Value: &pb.Resource_Scalar{Scalar: 16}}}}
	got, err := n.Plain().LaunchTask(n.Ctx, &pb.LaunchTaskRequest{FrameworkId: framework, Spec: spec})
	require.NoError(n.t, err)
	return got.GetTask()
}

func (n *node) waitFor(framework, id string) *pb.Task {
	n.t.Helper()
	got, err := n.WaitTask(n.Ctx, &pb.WaitTaskRequest{Task: &pb.TaskRef{FrameworkId: framework, TaskId: id}})
	require.NoError(n.t, err)
	return got.GetTask()
}

// TestMakeFixture is run by hand, with the programs of a release that has a new format.
func TestMakeFixture(t *testing.T) {
	if *newFixture == "" {
		t.Skip("makes a fixture only with -fixture FILE")
	}
	n := newDefaultNode(t)
	write(t, n.Dir+"/cni/10-test.conflist", `{"cniVersion": "1.0.0", "name": "fixture", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.89.0.0/24"}}]}`)
	n.Registry.Push("fixture:1", registry.Image(t, v1.Config{}, registry.Layer(t, []registry.File{registry.Text("greeting", "hello\n")})))
	n.Start()
	n.pull(fixtureImage)
	for _, id := range []string{"kept", "torn"} {
		succeeds(t, n.taskctl("framework", "add", id, "--capability", "PARTITION_AWARE"))
	}
	succeeds(t, n.taskctl("framework", "teardown", "torn"))
	past := n.runTask("", "past", "echo long ago; exit 5")
	n.runTask("kept", "failed", "exit 42")
	n.runTask("kept", "hog", "exec dd if=/dev/zero of=/dev/null bs=64M count=1")
	n.runTask("kept", "killed", "exec sleep 9999")
	lost := n.runTask("kept", "lost", "exec sleep 9999")
	succeeds(t, n.taskctl("kill", "--framework", "kept", "killed"))
	for _, id := range []string{"failed", "hog", "killed"} {
		n.waitFor("kept", id)
	}
	_ = n.Updates(n.Ctx, "kept", func(update *pb.Update) error {
		if update.GetTaskId() != "failed" {
			return nil
		}
		require.NoError(t, n.Ack(n.Ctx, update))
		return fs.SkipAll
	})
	n.busybox = fixtureImage
	p := n.runPod(func(config *cri.PodSandboxConfig) { config.LogDirectory = "/run/logs" })
	shell := write(t, "/run/busybox", read(t, tool("busybox")))
	withShell := func(config *cri.ContainerConfig) {
		config.Mounts = []*cri.Mount{{HostPath: shell, ContainerPath: "/bin/sh"}}
	}
	p.run("exit 3", withShell).awaitExit()
	p.create("true", withShell)
	testbed.Eventually(t, "only history has the first task", func() bool {
		_, err := n.Records().Get(runtime.ID(past.GetIncarnation()), "header")
		return err != nil
	})
	n.KillBoth()
	testbed.Kill(t, int(lost.GetPid()))

	n.Flags = nil
	write(t, fixtureConfig, succeeds(t, n.Command("--print-config", "--socket", "/run/tasklet/tasklet.sock", "--keeper", "/usr/bin/tasklet-keeper", "--attributes", "rack:a")))
	text, err := json.MarshalIndent(n.capture(), "", "\t")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(*newFixture, append(text, '\n'), 0o644))
}

func (n *node) capture() fixture {
	f := fixture{map[string]map[string][]byte{}, map[string]string{}}
	buffer := make([]byte, 64<<10)
	for _, dir := range glob(n.Home.Home, n.Records().Dir+"/"+strings.Repeat("[0-9a-f]", 4)+"*") {
		size, err := unix.Listxattr(dir, buffer)
		require.NoError(n.t, err)
		values := map[string][]byte{}
		for name := range strings.SplitSeq(strings.TrimSuffix(string(buffer[:size]), "\x00"), "\x00") {
			size, err := unix.Getxattr(dir, name, buffer)
			require.NoError(n.t, err)
			values[name] = append([]byte(nil), buffer[:size]...)
		}
		f.Attributes[strings.TrimPrefix(dir, n.Home.Home)] = values
	}
	for _, path := range glob(fixtureConfig, fixtureLeases+"/10.*", n.DataDir+"/*.json", n.DataDir+"/*/*.json", n.DataDir+"/*/*/*.json", n.DataDir+"/*/*/*/*.json",
		n.DataDir+"/images/layers/*/*", n.DataDir+"/sandboxes/*/std*", n.RunDir+"/*/containers/*/prepared.json") {
		f.Files[path] = read(n.t, path)
	}
	return f
}

func (n *node) restore(f fixture) {
	for dir, values := range f.Attributes {
		require.NoError(n.t, os.MkdirAll(n.Home.Home+dir, 0o755))
		for name, value := range values {
			require.NoError(n.t, unix.Setxattr(n.Home.Home+dir, name, value, 0))
		}
	}
	// The folders of containers are named after the root's path, which differs by cgroup layout.
	var instance string
	for path := range f.Files {
		if before, _, found := strings.Cut(path, "/networks/"); found && strings.HasPrefix(path, n.DataDir) {
			instance = filepath.Base(before)
		}
	}
	for path, text := range f.Files {
		write(n.t, strings.Replace(path, "/"+instance+"/", "/"+string(runtime.HashID(runtime.KindNode, n.Home.Home)[:8])+"/", 1), text)
	}
}

// The fixture is from the first release of each format, and is never made again.
func TestANodeOfVersion1Opens(t *testing.T) {
	n := newDefaultNode(t)
	var f fixture
	require.NoError(t, json.Unmarshal(version1, &f))
	n.restore(f)
	n.Flags = []string{"--config", fixtureConfig, "--keeper", n.Bin + "/tasklet-keeper"}
	n.Start()
	require.NotContains(t, n.Log(), "damaged")

	info, err := n.GetNode(n.Ctx, &pb.GetNodeRequest{})
	require.NoError(t, err)
	require.Contains(t, f.Files[n.DataDir+"/node.json"], info.GetNode().GetId())
	require.Equal(t, "rack", info.GetNode().GetAttributes()[0].GetName())
	_, err = n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "torn"}})
	require.Equal(t, codes.FailedPrecondition, status.Code(err))

	var output strings.Builder
	past := n.waitFor("", "past")
	require.NoError(t, n.Logs(n.Ctx, client.Ref(past), false, &output, &output))
	require.Equal(t, "long ago\n", output.String())
	require.EqualValues(t, 5, past.GetStatus().GetExitCode())
	require.EqualValues(t, 42, n.waitFor("kept", "failed").GetStatus().GetExitCode())
	require.EqualValues(t, 16<<20, n.waitFor("kept", "hog").GetStatus().GetOutOfMemory().GetLimitBytes())
	require.Equal(t, pb.TaskState_TASK_KILLED, n.waitFor("kept", "killed").GetStatus().GetState())
	require.Equal(t, pb.TaskState_TASK_GONE, n.waitFor("kept", "lost").GetStatus().GetState())
	heads, err := n.Reconcile(n.Ctx, &pb.ReconcileRequest{FrameworkId: "kept", TaskIds: []string{"failed", "lost"}})
	require.NoError(t, err)
	require.Equal(t, pb.TaskState_TASK_RUNNING, heads.GetUpdates()[0].GetStatus().GetState(), "its first update was acknowledged")
	require.Equal(t, pb.TaskState_TASK_GONE, heads.GetUpdates()[1].GetLatestState(), "the framework is aware of partitions")

	require.NotNil(t, n.image(fixtureImage))
	pods := n.listPods()
	require.Len(t, pods, 1)
	require.Equal(t, "10.89.0.2", pod{node: n, id: pods[0].GetId()}.status().GetNetwork().GetIp())
	listed, err := n.ListContainers(n.Ctx, &cri.ListContainersRequest{})
	require.NoError(t, err)
	exitCodes := map[cri.ContainerState]int32{}
	for _, c := range listed.GetContainers() {
		exitCodes[c.GetState()] = container{n, c.GetId()}.status().GetExitCode()
	}
	require.Equal(t, map[cri.ContainerState]int32{cri.ContainerState_CONTAINER_CREATED: 0, cri.ContainerState_CONTAINER_EXITED: 3}, exitCodes)
	n.removePod(pods[0].GetId())
	require.Empty(t, glob(fixtureLeases+"/10.*"), "only the stored network knows of this lease")

	// Without the records, the files alone give the node's ID and its frameworks.
	n.KillDaemon()
	n.Purge()
	n.Start()
	require.Contains(t, succeeds(t, n.taskctl("framework", "ls")), "kept")
	require.Contains(t, succeeds(t, n.taskctl("node", "-o", "json")), info.GetNode().GetId())
}
