//go:build linux

package chaos

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/testbed"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

func TestANewKeeperAdoptsATaskWhoseOutcomeIsDamaged(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	victim := w.runVictim(standing[0], checker.DamageRecord)
	require.NoError(t, w.Records().Put(runtime.ID(victim.view.GetIncarnation()), "outcome", nil))
	w.crash(checker.KillKeeper, "", func() {})

	victim.kill()
	victim.finish()
	if testbed.StatusOutlivesParent() {
		require.Equal(t, "SIGTERM", victim.view.GetStatus().GetSignal().GetName())
	}
	w.awaitClean()
	requireNoViolation(t, w.judge())
}

// The daemon can see that such a task has no processes left. But its keeper still has its status, and maybe output too.
func TestATaskWithADamagedRecordEndsOnlyWhenItsKeeperIsDone(t *testing.T) {
	w := newCampaign(t, testbed.Bin, 1).world
	for name, damage := range map[string]func(runtime.ID) error{
		"removed": func(id runtime.ID) error { return os.Remove(filepath.Join(w.Records().Dir, string(id))) },
		"process": func(id runtime.ID) error { return w.Records().Put(id, "process", nil) },
		"outcome": func(id runtime.ID) error { return w.Records().Put(id, "outcome", nil) },
	} {
		spec := &pb.TaskSpec{Id: name, Command: &pb.Command{Argv: []string{"sleep", "3600"}}, KillPolicy: &pb.KillPolicy{GracePeriod: durationpb.New(50 * time.Millisecond)}}
		launched, err := w.tasks.LaunchTask(t.Context(), &pb.LaunchTaskRequest{Spec: spec})
		require.NoError(t, err)
		require.NoError(t, damage(runtime.ID(launched.GetTask().GetIncarnation())))

		settling, resume := w.points.hold(func(p crashpoint.Point) bool { return p.Effect == crashpoint.Settle })
		ref := &pb.TaskRef{TaskId: name}
		_, err = w.tasks.KillTask(t.Context(), &pb.KillTaskRequest{Task: ref})
		require.NoError(t, err)
		<-settling
		time.Sleep(300 * time.Millisecond) // The daemon looks again at the end of the grace period.
		resume()

		ended, err := w.tasks.WaitTask(t.Context(), &pb.WaitTaskRequest{Task: ref})
		require.NoError(t, err)
		require.NotNil(t, ended.GetTask().GetStatus().GetSignal(), "%s: %s", name, ended.GetTask().GetStatus().GetMessage())
	}
}
