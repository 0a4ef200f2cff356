//go:build linux

// Package mesos tests tasklet-mesos in front of real nodes. The tests that need
// network namespaces, containers or Node.js run only in `make e2e-mesos`.
package mesos

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/mesos/scheduler"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/relay"
	"tasklet/e2e/testbed"
)

func TestMain(m *testing.M) { os.Exit(relay.Main(m)) }

const nodeResources = "cpus:4;mem:1024;disk:1024;ports:[31000-31009]"

// Shell commands. A task that begins with gate waits for node.open.
const (
	gate    = "mkfifo gate; read _ <gate; "
	forever = "exec sleep 3600"
)

type node struct {
	*testbed.Node
	id string
	t  *testing.T
}

func started(t *testing.T, n *testbed.Node) *node {
	n.Flags = append(n.Flags, "--resources", nodeResources, "--attributes", "rack:a;level:3")
	wrapped := &node{Node: n.Start(), t: t}
	wrapped.id = wrapped.info().GetId()
	return wrapped
}

func (n *node) info() *pb.Node {
	got, err := n.GetNode(n.Ctx, &pb.GetNodeRequest{})
	require.NoError(n.t, err)
	return got.GetNode()
}

func (n *node) task(f *framework, id string) *pb.Task {
	n.t.Helper()
	got, err := n.GetTask(n.Ctx, &pb.GetTaskRequest{Task: &pb.TaskRef{FrameworkId: f.id(), TaskId: id}})
	require.NoError(n.t, err)
	return got.GetTask()
}

func (n *node) stdout(f *framework, id string) string {
	n.t.Helper()
	text, err := os.ReadFile(filepath.Join(n.task(f, id).GetSandbox(), "stdout"))
	require.NoError(n.t, err)
	return string(text)
}

// open lets a task past its gate, and waits until the node has recorded its end.
func (n *node) open(f *framework, id string) {
	n.t.Helper()
	path := filepath.Join(n.task(f, id).GetSandbox(), "gate")
	testbed.Eventually(n.t, "the gate is there", func() bool { _, err := os.Stat(path); return err == nil })
	require.NoError(n.t, os.WriteFile(path, []byte("\n"), 0))
	_, err := n.WaitTask(n.Ctx, &pb.WaitTaskRequest{Task: &pb.TaskRef{FrameworkId: f.id(), TaskId: id}})
	require.NoError(n.t, err)
}

// spec is nil if the node does not have the framework.
func (n *node) spec(f *framework) *pb.FrameworkSpec {
	listed, err := n.ListFrameworks(n.Ctx, &pb.ListFrameworksRequest{})
	require.NoError(n.t, err)
	for _, entry := range listed.GetFrameworks() {
		if entry.GetSpec().GetId() == f.id() {
			return entry.GetSpec()
		}
	}
	return nil
}

func (n *node) awaitRidOf(f *framework) {
	n.t.Helper()
	testbed.Eventually(n.t, "the framework is gone from the node", func() bool { return n.spec(f) == nil })
	tasks, err := n.Tasks(n.Ctx, f.id(), false)
	require.NoError(n.t, err)
	require.Empty(n.t, tasks)
}

type cluster struct {
	*testbed.Shim
	nodes []*node
	t     *testing.T
}

// newCluster has nodes on local sockets, and no authentication unless a flag says so.
func newCluster(t *testing.T, nodes int, flags ...string) *cluster {
	t.Parallel()
	c := &cluster{t: t}
	if !slices.Contains(flags, "--credentials") {
		flags = append(flags, "--no-auth")
	}
	for range nodes {
		n := started(t, testbed.NewNode(t, testbed.Driver()))
		c.nodes, flags = append(c.nodes, n), append(flags, "--node", n.Socket)
	}
	c.Shim = testbed.NewShim(t, flags...).Start()
	return c
}

func (c *cluster) master() scheduler.Master { return scheduler.Master{URL: "http://" + c.Address} }

// state is /master/state as a tool would read it.
type state struct {
	Leader string
	Slaves []struct {
		ID         string
		Active     bool
		Attributes map[string]json.RawMessage
		Total      amounts `json:"resources"`
		Used       amounts `json:"used_resources"`
		Offered    amounts `json:"offered_resources"`
	}
	Frameworks []struct {
		ID, Name  string
		Connected bool
		Tasks     []struct {
			ID, Name, State string
			Agent           string `json:"slave_id"`
			Resources       amounts
		}
	}
}

type amounts struct {
	CPUs, Mem float64
	Ports     string
}

func (c *cluster) state() (s state) {
	c.t.Helper()
	response, err := http.Get(c.master().URL + "/master/state")
	require.NoError(c.t, err)
	defer response.Body.Close()
	require.NoError(c.t, json.NewDecoder(response.Body).Decode(&s))
	return s
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.Command(program, args...).CombinedOutput()
	require.NoError(t, err, "%s %v: %s", program, args, output)
	return string(output)
}

// certs makes a CA, and returns its folder.
func certs(t *testing.T, args ...string) string {
	dir := filepath.Join(t.TempDir(), "pki")
	run(t, filepath.Join(testbed.Bin, "taskctl"), append([]string{"certs", dir}, args...)...)
	return dir
}

func (c *cluster) logged(text string) bool { return strings.Contains(c.Log(), text) }

// shimFor is a cluster of one node that has been set up in some other way.
func shimFor(t *testing.T, n *node, flags ...string) *cluster {
	return &cluster{testbed.NewShim(t, append(flags, "--no-auth", "--node", n.Socket)...).Start(), []*node{n}, t}
}
