//go:build linux

package e2e

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
	"tasklet/runtime/record"
	"tasklet/server/model"
)

var recordParts = []record.Key{"header", "spec.0", "notes", "process", "outcome", "all"}

func (n node) damage(task *pb.Task, part record.Key) {
	if part == "all" {
		require.NoError(n.t, os.Remove(n.recordDir(task)))
	} else {
		require.NoError(n.t, n.Records().Put(runtime.ID(task.GetIncarnation()), part, nil))
	}
}

func TestADamagedRecordHarmsOnlyItsTask(t *testing.T) {
	for _, part := range recordParts {
		t.Run(string(part), func(t *testing.T) {
			n := newCgroupNode(t)
			n.register("f", partitionAware)
			healthy, victim := n.launch("healthy", forever), n.launch("victim", forever, in("f"))
			n.KillBoth()
			n.damage(victim, part)
			n.Start()

			require.Equal(t, running, n.state(healthy))
			listed := n.list(false)
			require.Len(t, listed, 2)
			shown := listed["victim"]
			if shown == nil { // its name went with its spec
				shown = listed[victim.GetIncarnation()]
				require.Equal(t, pb.TaskState_TASK_UNKNOWN, shown.GetStatus().GetState())
				require.Equal(t, pb.TaskState_TASK_UNKNOWN, n.reconcile("f", "victim")["victim"])
			}
			require.NotEmpty(t, shown.GetDamage())
			require.True(t, testbed.Alive(int(victim.GetPid())), "it was killed unasked")

			for _, task := range []*pb.Task{shown, healthy} {
				n.kill(task, nil)
				require.Equal(t, killed, n.wait(task).GetState())
			}
			require.False(t, testbed.Alive(int(victim.GetPid())))
			require.NoError(t, n.teardown("f"))
			n.awaitClean()
		})
	}
}

func TestAKillOfADamagedTaskOutlivesTheDaemon(t *testing.T) {
	for _, part := range recordParts {
		t.Run(string(part), func(t *testing.T) {
			n := newCgroupNode(t)
			victim := n.launch("victim", stubborn+forever)
			n.awaitOutput(victim, "ready")
			n.damage(victim, part)
			n.kill(victim, graceOf(500*time.Millisecond))
			n.KillDaemon()
			n.Start()
			n.until("the task is killed", func() bool { return !testbed.Alive(int(victim.GetPid())) })
			n.awaitClean()
		})
	}
}

func TestAHalfMadeRecordIsRemoved(t *testing.T) {
	n := newCgroupNode(t)
	n.KillDaemon()
	id := runtime.NewID()
	require.NoError(t, n.Records().Make(id))
	require.NoError(t, n.Records().Put(id, "spec.0", []byte("half")))
	n.Start()
	require.Empty(t, n.list(true))
	n.awaitClean()
}

func TestALostFrameworkRecordLosesNoUpdate(t *testing.T) {
	n := newCgroupNode(t)
	n.register("f")
	n.wait(n.launch("a", "exit 3", in("f")))
	n.KillDaemon()
	require.NoError(t, n.Records().Put(model.FrameworkUnit("f"), "notes", nil))
	require.NoError(t, os.RemoveAll(n.DataDir))
	n.Start()
	require.Equal(t, []pb.TaskState{starting, running, failed}, statesOf(n.receive("f", 1, failed)["a"]))
	require.NoError(t, n.teardown("f"))
	n.awaitClean()
}

func TestDamagedFilesStopNothing(t *testing.T) {
	n := newNode(t)
	n.register("f", partitionAware)
	live := n.launch("live", forever, in("f"))
	n.wait(n.launch("ended", "true"))
	id := n.info().GetId()
	n.KillDaemon()
	require.NoError(t, filepath.WalkDir(n.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = os.Truncate(path, 0)
		}
		return err
	}))
	n.Start()
	require.Equal(t, id, n.info().GetId())
	require.Equal(t, running, n.list(true)["live"].GetStatus().GetState())

	// Nor does history that cannot be written.
	n.KillDaemon()
	require.NoError(t, os.RemoveAll(n.DataDir+"/history"))
	require.NoError(t, os.WriteFile(n.DataDir+"/history", nil, 0o600))
	n.Start()
	require.NoError(t, n.teardown("f"))
	require.False(t, testbed.Alive(int(live.GetPid())))
	n.awaitClean()
}

// MESOS-9501: a saved PID had passed to another process.
func TestAReusedPIDIsNeitherAdoptedNorSignalled(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", forever)
	n.KillBoth()
	n.LosePins(t)
	testbed.Kill(t, int(task.GetPid()))
	bystander := exec.Command("sleep", "3600")
	require.NoError(t, bystander.Start())
	defer func() { _, _ = bystander.Process.Kill(), bystander.Wait() }()
	book, id := record.Table{Store: n.Records()}, runtime.ID(task.GetIncarnation())
	process, err := book.Process(id)
	require.NoError(t, err)
	process.PID, process.Birth = bystander.Process.Pid, process.Birth-1
	require.NoError(t, book.SetProcess(id, *process))

	n.Start()
	n.kill(task, graceOf(0))
	end := n.wait(task)
	require.Equal(t, gone, end.GetState())
	require.Nil(t, end.ExitCode)
	n.awaitClean()
	require.True(t, testbed.Alive(bystander.Process.Pid))
}

// MESOS-10107: a cgroup that looked empty could not be removed for a while.
func TestRemovalIsRetriedAndChangesNoResult(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", gate+"true", asking("cpus:1"))
	obstacle := filepath.Join(n.recordDir(task), "busy")
	require.NoError(t, os.Mkdir(obstacle, 0o755))
	n.open(task)
	require.Equal(t, finished, n.wait(task).GetState())
	n.until("a removal has failed", func() bool { return strings.Contains(n.Log(), "will try again") })
	require.Equal(t, "0", n.amount(n.info().GetUsed(), "cpus"))
	require.Equal(t, finished, n.wait(n.launch("a", "true")).GetState())
	require.NoError(t, cgroup.Remove(obstacle))
	n.awaitClean()
}
