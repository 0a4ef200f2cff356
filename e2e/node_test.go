//go:build linux

// Package e2e tests the built programs against real processes and cgroups.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
	"tasklet/server/resources"
)

func TestMain(m *testing.M) {
	// Orphans come to us, since in a container PID 1 may never reap them.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	os.Exit(testbed.Main(m))
}

// Shell fragments. A task that begins with gate waits for node.open.
const (
	gate     = "mkfifo gate; read _ <gate; "
	forever  = "exec sleep 3600"
	hog      = "exec dd if=/dev/zero of=/dev/null bs=64M count=1"
	stubborn = "trap '' TERM; echo ready; "
)

const (
	starting = pb.TaskState_TASK_STARTING
	running  = pb.TaskState_TASK_RUNNING
	killing  = pb.TaskState_TASK_KILLING
	finished = pb.TaskState_TASK_FINISHED
	failed   = pb.TaskState_TASK_FAILED
	killed   = pb.TaskState_TASK_KILLED
	gone     = pb.TaskState_TASK_GONE
	lost     = pb.TaskState_TASK_LOST

	partitionAware = pb.Capability_CAPABILITY_PARTITION_AWARE
	killingState   = pb.Capability_CAPABILITY_TASK_KILLING_STATE
)

// node is a started testbed.Node whose helpers fail the test on any error.
type node struct {
	*testbed.Node
	t *testing.T
}

func newNode(t *testing.T, flags ...string) node {
	t.Parallel()
	return node{testbed.NewNode(t, testbed.Driver(), flags...).Start(), t}
}

func newCgroupNode(t *testing.T, flags ...string) node {
	testbed.NeedCgroups(t)
	return newNode(t, flags...)
}

type option func(*pb.LaunchTaskRequest)

func in(framework string) option { return func(r *pb.LaunchTaskRequest) { r.FrameworkId = framework } }

func asking(text string) option {
	list, err := resources.Parse(text)
	if err != nil {
		panic(err)
	}
	return func(r *pb.LaunchTaskRequest) { r.Spec.Resources = list.Proto() }
}

func graceOf(grace time.Duration) *pb.KillPolicy {
	return &pb.KillPolicy{GracePeriod: durationpb.New(grace)}
}

func withGrace(grace time.Duration) option {
	return func(r *pb.LaunchTaskRequest) { r.Spec.KillPolicy = graceOf(grace) }
}

func request(id, script string, options ...option) *pb.LaunchTaskRequest {
	req := &pb.LaunchTaskRequest{Spec: &pb.TaskSpec{Id: id, Command: &pb.Command{Shell: script}}}
	for _, apply := range options {
		apply(req)
	}
	return req
}

// try launches without a token, so that the record goes as soon as it can.
func (n node) try(req *pb.LaunchTaskRequest) (*pb.Task, error) {
	got, err := n.Plain().LaunchTask(n.Ctx, req)
	return got.GetTask(), err
}

func (n node) launch(id, script string, options ...option) *pb.Task {
	n.t.Helper()
	task, err := n.try(request(id, script, options...))
	require.NoError(n.t, err)
	return task
}

func (n node) get(task *pb.Task) *pb.Task {
	n.t.Helper()
	got, err := n.GetTask(n.Ctx, &pb.GetTaskRequest{Task: client.Ref(task)})
	require.NoError(n.t, err)
	return got.GetTask()
}

func (n node) state(task *pb.Task) pb.TaskState { return n.get(task).GetStatus().GetState() }

func (n node) wait(task *pb.Task) *pb.Status {
	n.t.Helper()
	got, err := n.WaitTask(n.Ctx, &pb.WaitTaskRequest{Task: client.Ref(task)})
	require.NoError(n.t, err)
	return got.GetTask().GetStatus()
}

func (n node) kill(task *pb.Task, policy *pb.KillPolicy) {
	n.t.Helper()
	_, err := n.KillTask(n.Ctx, &pb.KillTaskRequest{Task: client.Ref(task), KillPolicy: policy})
	require.NoError(n.t, err)
}

func (n node) list(includeEnded bool) map[string]*pb.Task {
	n.t.Helper()
	tasks, err := n.Tasks(n.Ctx, "", includeEnded)
	require.NoError(n.t, err)
	byID := map[string]*pb.Task{}
	for _, task := range tasks {
		byID[task.GetSpec().GetId()] = task
	}
	require.Len(n.t, byID, len(tasks), "a task is listed twice")
	return byID
}

func (n node) logs(task *pb.Task) string {
	n.t.Helper()
	var out bytes.Buffer
	require.NoError(n.t, n.Logs(n.Ctx, client.Ref(task), false, &out, &out))
	return out.String()
}

func (n node) info() *pb.Node {
	n.t.Helper()
	got, err := n.GetNode(n.Ctx, &pb.GetNodeRequest{})
	require.NoError(n.t, err)
	return got.GetNode()
}

func (n node) amount(list []*pb.Resource, name string) string {
	parsed, err := resources.FromProto(list)
	require.NoError(n.t, err)
	return parsed.Get(name).Value()
}

func (n node) register(id string, capabilities ...pb.Capability) {
	n.t.Helper()
	_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: id, Capabilities: capabilities}, ReuseId: true})
	require.NoError(n.t, err)
}

func (n node) teardown(id string) error {
	_, err := n.TeardownFramework(n.Ctx, &pb.TeardownFrameworkRequest{FrameworkId: id})
	return err
}

func (n node) frameworks() map[string]*pb.Framework {
	n.t.Helper()
	got, err := n.ListFrameworks(n.Ctx, &pb.ListFrameworksRequest{})
	require.NoError(n.t, err)
	byID := map[string]*pb.Framework{}
	for _, f := range got.GetFrameworks() {
		byID[f.GetSpec().GetId()] = f
	}
	return byID
}

func (n node) reconcile(framework string, ids ...string) map[string]pb.TaskState {
	n.t.Helper()
	got, err := n.Reconcile(n.Ctx, &pb.ReconcileRequest{FrameworkId: framework, TaskIds: ids})
	require.NoError(n.t, err)
	states := map[string]pb.TaskState{}
	for _, update := range got.GetUpdates() {
		require.Empty(n.t, update.GetUuid())
		require.Equal(n.t, pb.Reason_REASON_RECONCILIATION, update.GetStatus().GetReason())
		states[update.GetTaskId()] = update.GetStatus().GetState()
	}
	return states
}

var errEnough = errors.New("enough")

// receive reads updates until count tasks have reached one of the states, and
// returns each task's updates. It acknowledges all but those last ones.
func (n node) receive(framework string, count int, states ...pb.TaskState) map[string][]*pb.Update {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.Ctx, testbed.Patience)
	defer cancel()
	all := map[string][]*pb.Update{}
	err := n.Updates(ctx, framework, func(update *pb.Update) error {
		id := update.GetTaskId()
		if slices.ContainsFunc(all[id], func(u *pb.Update) bool { return bytes.Equal(u.GetUuid(), update.GetUuid()) }) {
			return nil
		}
		all[id] = append(all[id], update)
		if !slices.Contains(states, update.GetStatus().GetState()) {
			return n.Ack(ctx, update)
		} else if count--; count == 0 {
			return errEnough
		}
		return nil
	})
	require.ErrorIs(n.t, err, errEnough, "got %v", all)
	return all
}

func statesOf(updates []*pb.Update) []pb.TaskState {
	var states []pb.TaskState
	for _, update := range updates {
		states = append(states, update.GetStatus().GetState())
	}
	return states
}

func last(updates []*pb.Update) *pb.Update { return updates[len(updates)-1] }

func (n node) until(what string, done func() bool) {
	n.t.Helper()
	testbed.Eventually(n.t, what, done)
}

// printed reads a task's stdout without the daemon.
func printed(task *pb.Task) string {
	text, _ := os.ReadFile(filepath.Join(task.GetSandbox(), "stdout"))
	return string(text)
}

func (n node) awaitOutput(task *pb.Task, text string) {
	n.t.Helper()
	n.until("the task prints "+text, func() bool { return strings.Contains(printed(task), text) })
}

// printedPID returns the number on a task's last line.
func (n node) printedPID(task *pb.Task) (pid int) {
	n.until("the task prints a PID", func() bool {
		words := append([]string{""}, strings.Fields(printed(task))...)
		pid, _ = strconv.Atoi(words[len(words)-1])
		return pid > 0
	})
	return pid
}

// open lets a task past its gate.
func (n node) open(task *pb.Task) {
	n.t.Helper()
	n.until("the task is at its gate", func() bool {
		fifo, err := os.OpenFile(filepath.Join(task.GetSandbox(), "gate"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err == nil && fifo.Close() == nil
	})
}

func (n node) awaitReaped(task *pb.Task) {
	n.t.Helper()
	n.until("the task's process is reaped", func() bool {
		_, _ = unix.Wait4(int(task.GetPid()), nil, unix.WNOHANG, nil) // if it is an orphan
		_, err := proc.ReadStat(int(task.GetPid()))
		return err != nil
	})
}

// lose ends tasks with nobody watching, and starts the daemon again.
func (n node) lose(tasks ...*pb.Task) {
	n.KillBoth()
	n.LosePins(n.t)
	for _, task := range tasks {
		testbed.Kill(n.t, int(task.GetPid()))
		n.awaitReaped(task)
	}
	n.Start()
}

func (n node) group(task *pb.Task) cgroup.Group { return n.Workloads.Find(task.GetWorkload()) }

func (n node) recordDir(task *pb.Task) string {
	return filepath.Join(n.Records().Dir, task.GetIncarnation())
}

func (n node) awaitNoWorkloads() {
	n.t.Helper()
	if n.Driver == "none" {
		return
	}
	for _, dir := range n.Workloads.AllDirs() {
		n.until("no task has a cgroup in "+dir, func() bool {
			children, err := cgroup.Children(dir)
			require.NoError(n.t, err)
			return !slices.ContainsFunc(children, func(name string) bool { return name != "records" && !strings.Contains(name, "keeper") })
		})
	}
}

// awaitClean waits until no task has a cgroup or a record.
func (n node) awaitClean() {
	n.t.Helper()
	if n.awaitNoWorkloads(); n.Driver == "none" {
		return
	}
	n.until("no task has a record", func() bool {
		ids, err := n.Records().IDs()
		require.NoError(n.t, err)
		// The node's record takes the place of the default framework's.
		return len(ids) == len(n.frameworks()) && slices.Contains(ids, runtime.HashID(runtime.KindNode, ""))
	})
}

func requireCode(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	require.Equal(t, code.String(), status.Code(err).String(), "%v", err)
	require.ErrorContains(t, err, text)
}

// awaitOutcome waits, without the daemon, until the keeper has recorded the end.
func (n node) awaitOutcome(task *pb.Task) {
	n.t.Helper()
	n.awaitReaped(task)
	n.until("the outcome is on record", func() bool {
		if n.Driver == "none" {
			return true
		}
		_, err := n.Records().Get(runtime.ID(task.GetIncarnation()), "outcome")
		return err == nil
	})
}

// awaitHistory waits until so many results are on disk.
func (n node) awaitHistory(count int) {
	n.t.Helper()
	n.until("the history is written", func() bool { return len(globbed(n.DataDir+"/history/*/*/result.json")) == count })
}

// awaitNotes waits for a write that no call reports.
func (n node) awaitNotes(task *pb.Task, text string) {
	n.t.Helper()
	if n.Driver == "none" {
		time.Sleep(time.Second) // the record is out of sight, in the keeper
		return
	}
	n.until("the notes say "+text, func() bool {
		notes, _ := n.Records().Get(runtime.ID(task.GetIncarnation()), "notes")
		return bytes.Contains(notes, []byte(text))
	})
}
