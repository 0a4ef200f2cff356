package model

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/versioned"
)

func TestReportsCoalesceBehindAHeadThatStays(t *testing.T) {
	task, f := newTask(), framework()
	task.StartedAt, task.Notes.Acked = epoch, StepRunning
	task.Spec.Check = &pb.Check{Probe: &pb.Check_Command{Command: &pb.Command{Shell: "true"}}}
	var first []byte
	for code := range 100 {
		task.Notes = task.WithCheck(at(code), CheckResult{Answered: true, Code: code}, "", f)
		head, _ := task.Head(f)
		if code == 0 {
			first = task.Update(head, f).GetUuid()
		}
		require.Equal(t, first, task.Update(head, f).GetUuid())
	}
	task.Outcome = &runtime.Outcome{FinishedAt: at(200), Exit: &runtime.Exit{}}
	var codes []int32
	for head, ok := task.Head(f); ok; head, ok = task.Head(f) {
		update := task.Update(head, f)
		codes, task.Notes = append(codes, update.GetStatus().GetCheck().GetExitCode()), task.WithAck(update.GetUuid(), f)
	}
	require.Equal(t, []int32{0, 1, 2, 3, 4, 5, 6, 99, 99}, codes)
	require.True(t, task.Settled())
}

func TestTheGraceOfADrain(t *testing.T) {
	const none = -1
	for _, c := range []struct{ own, most, want int }{{none, none, 3}, {none, 60, 60}, {10, 60, 10}, {90, 60, 60}, {90, none, 90}} {
		task, req := newTask(), &pb.DrainNodeRequest{}
		if c.own != none {
			task.Spec.KillPolicy = grace(c.own)
		}
		if c.most != none {
			req.MaxGracePeriod = durationpb.New(time.Duration(c.most) * time.Second)
		}
		var err error
		task.External.Drain, err = task.External.Drain.With(epoch, req)
		require.NoError(t, err)
		task.Notes.Kill = task.DueKill(epoch, framework())
		require.Equal(t, at(c.want), task.Notes.Kill.Deadline, "%v", c)
		require.Equal(t, task.Notes.Kill, task.DueKill(at(1), framework()), "it is noted once")
	}
}

func TestNotesWithReportsAndAnAllocationOpen(t *testing.T) {
	notes, err := versioned.Decode[Notes]([]byte(`{"version":1,"data":{"acked":1001,"signalled":"SIGHUP",
		"kill":{"at":"2027-01-01T00:00:00Z","deadline":"2027-01-01T00:00:00Z","cause":"disk","detail":"it","disk":{"usedBytes":3,"limitBytes":2}},
		"reports":[{"step":1001,"at":"2027-01-01T00:00:00Z","ofHealth":true,"message":"m","healthy":false,"failures":2,"check":{"answered":true,"code":7}}],
		"allotment":"Ig4KA21lbREAAAAAAABQQCoJEQAAAAAAAPB/"}}`))
	require.NoError(t, err)
	require.Equal(t, "mem:64", notes.Allocation.Request.String())
	require.True(t, math.IsInf(notes.Allocation.Limits.GetMem(), 1))
	notes.Allocation = nil
	require.Equal(t, Notes{
		Acked: stepReports + 1, Signalled: "SIGHUP", Kill: Kill{At: epoch, Deadline: epoch, Cause: KillDisk, Detail: "it", Disk: DiskUse{UsedBytes: 3, LimitBytes: 2}},
		Reports: []Report{{Step: stepReports + 1, At: epoch, OfHealth: true, Message: "m", Healthy: new(false), Failures: 2, Check: CheckResult{true, 7}}},
	}, notes)
}
