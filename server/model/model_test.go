package model

import (
	"encoding/hex"
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // -rapid.seed=0 tries others
	_ = flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

func framework(capabilities ...pb.Capability) Framework {
	return Framework{Spec: &pb.FrameworkSpec{Id: "f", Capabilities: capabilities}}
}

func grace(seconds int) *pb.KillPolicy {
	return &pb.KillPolicy{GracePeriod: durationpb.New(time.Duration(seconds) * time.Second)}
}

func newTask() Task {
	spec := &pb.TaskSpec{Id: "t", Command: &pb.Command{Shell: "true"}}
	return Task{Unit: runtime.HashID(runtime.KindTask, "t"), Accepted: Accepted{Framework: "f", At: epoch, Spec: spec}}
}

func TestAKillDoesNotHideWhyAStatusIsUnknown(t *testing.T) {
	task := newTask()
	task.Notes.Kill = Kill{At: at(1), Cause: KillRequested}
	task.Outcome = &runtime.Outcome{FinishedAt: at(5), Interrupted: "its launch was cut short"}
	require.Equal(t, pb.TaskState_TASK_KILLED, task.Status().GetState())
	require.Equal(t, "killed on request; its launch was cut short, so its exit status is unknown", task.Status().GetMessage())
}

func TestCauseOfDeath(t *testing.T) {
	exit := func(code uint32) runtime.Outcome {
		return runtime.Outcome{FinishedAt: at(5), Exit: &runtime.Exit{Code: code}}
	}
	unknown, unstarted := runtime.Outcome{FinishedAt: at(5)}, runtime.Outcome{FinishedAt: at(5), NotStarted: "why"}
	oom := exit(0)
	oom.OOM = &runtime.OOM{}
	before, after := Kill{At: at(1), Cause: KillRequested}, Kill{At: at(9), Cause: KillRequested}
	for want, c := range map[string]struct {
		outcome runtime.Outcome
		kill    Kill
	}{
		"TASK_FINISHED SOURCE_EXECUTOR REASON_UNSPECIFIED":               {exit(0), after},
		"TASK_FAILED SOURCE_EXECUTOR REASON_UNSPECIFIED":                 {exit(137), Kill{}},
		"TASK_KILLED SOURCE_EXECUTOR REASON_UNSPECIFIED":                 {exit(0), before},
		"TASK_KILLED SOURCE_MASTER REASON_FRAMEWORK_REMOVED":             {unknown, Kill{At: at(9), Cause: KillTeardown, Delivered: true}},
		"TASK_KILLED SOURCE_AGENT REASON_TASK_KILLED_DURING_LAUNCH":      {unstarted, before},
		"TASK_FAILED SOURCE_AGENT REASON_CONTAINER_LAUNCH_FAILED":        {unstarted, Kill{}},
		"TASK_FAILED SOURCE_AGENT REASON_CONTAINER_LIMITATION_MEMORY":    {oom, before},
		"TASK_GONE SOURCE_AGENT REASON_EXECUTOR_TERMINATED":              {unknown, Kill{}},
		"TASK_KILLED SOURCE_EXECUTOR REASON_AGENT_DRAINING":              {exit(0), Kill{At: at(1), Cause: KillDrain}},
		"TASK_GONE_BY_OPERATOR SOURCE_AGENT REASON_AGENT_DRAINING":       {unstarted, Kill{At: at(1), Cause: KillGone}},
		"TASK_FAILED SOURCE_EXECUTOR REASON_MAX_COMPLETION_TIME_REACHED": {exit(0), Kill{At: at(1), Cause: KillOverdue}},
		"TASK_FAILED SOURCE_AGENT REASON_CONTAINER_LIMITATION_DISK":      {exit(0), Kill{At: at(1), Cause: KillDisk}},
	} {
		task := newTask()
		task.Outcome, task.Notes.Kill = &c.outcome, c.kill
		got := task.Status()
		require.Equal(t, want, got.GetState().String()+" "+got.GetSource().String()+" "+got.GetReason().String())
		require.Equal(t, c.outcome.Exit != nil, got.ExitCode != nil, want)
	}
}

func TestAKillCanOnlyShortenTheGraceOfTheFirst(t *testing.T) {
	task, f := newTask(), framework()
	require.Equal(t, at(3), task.WithKill(at(0), nil, KillRequested, f).Kill.Deadline)
	task.Spec.KillPolicy = grace(20)
	require.Equal(t, at(20), task.WithKill(at(0), nil, KillRequested, f).Kill.Deadline)
	for _, step := range []struct{ now, grace, deadline int }{{0, 60, 60}, {5, 90, 60}, {6, 10, 10}, {7, 30, 10}} {
		task.Notes = task.WithKill(at(step.now), grace(step.grace), KillRequested, f)
		require.Equal(t, at(step.deadline), task.Notes.Kill.Deadline)
	}
}

func TestWhatAnOlderFrameworkSees(t *testing.T) {
	able := framework(pb.Capability_CAPABILITY_PARTITION_AWARE, pb.Capability_CAPABILITY_TASK_KILLING_STATE)
	changed := map[string]string{}
	for number := range pb.TaskState_name {
		state := pb.TaskState(number)
		require.Equal(t, state, able.Sees(state))
		if seen := framework().Sees(state); seen != state {
			changed[state.String()] = seen.String()
		}
	}
	require.Equal(t, map[string]string{
		"TASK_DROPPED": "TASK_LOST", "TASK_UNREACHABLE": "TASK_LOST", "TASK_GONE": "TASK_LOST",
		"TASK_GONE_BY_OPERATOR": "TASK_KILLED", "TASK_UNKNOWN": "TASK_LOST", "TASK_KILLING": "TASK_RUNNING",
	}, changed)
}

func TestResendPauses(t *testing.T) {
	var pauses []float64
	for pause := time.Duration(0); len(pauses) < 8; pauses = append(pauses, pause.Seconds()) {
		pause = ResendAfter(pause)
	}
	require.Equal(t, []float64{10, 20, 40, 80, 160, 320, 600, 600}, pauses)
}

func TestFrameworkRules(t *testing.T) {
	multi := []pb.Capability{pb.Capability_CAPABILITY_MULTI_ROLE}
	require.NoError(t, CheckFramework(&pb.FrameworkSpec{Id: "a b:c", Roles: []string{"*", "eng/web"}, Capabilities: multi}))
	for cause, spec := range map[string]*pb.FrameworkSpec{
		"reserved":           {Id: "default"},
		"MULTI_ROLE":         {Id: "f", Roles: []string{"a", "b"}},
		"unknown capability": {Id: "f", Capabilities: []pb.Capability{99}},
		"negative":           {Id: "f", FailoverTimeout: durationpb.New(-1)},
		"over the limit":     {Id: "f", Name: string(make([]byte, MaxFrameworkBytes))},
	} {
		require.ErrorContains(t, CheckFramework(spec), cause)
	}
	for _, role := range []string{"", "a//b", "/a", "a/..", "a/*", "-a", "a b", "a\x7f"} {
		require.ErrorContains(t, CheckFramework(&pb.FrameworkSpec{Id: "f", Roles: []string{role}}), "invalid role", role)
	}
}

// Whatever befalls a task, with a restart at any point, its scheduler gets the
// updates in order, never sees one change, and the task is cleaned up in the end.
func TestUpdatesAreAFunctionOfTheRecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, task, clock := framework(pb.Capability_CAPABILITY_TASK_KILLING_STATE), newTask(), 0
		task.TokenExpiry = at(rapid.IntRange(0, 50).Draw(t, "expiry"))
		def, err := task.Definition()
		require.NoError(t, err)
		unit, destroyed := runtime.Unit{Definition: def}, false
		var received []*pb.Update

		note := func(notes Notes) {
			task.Notes = notes
			unit.Notes, err = notes.Encode()
			require.NoError(t, err)
		}
		end := func(outcome runtime.Outcome) {
			if outcome.FinishedAt = at(clock); unit.Outcome == nil {
				unit.Outcome = &outcome
			}
		}
		receive := func(ack bool) {
			step, ok := task.Head(f)
			if !ok {
				return
			}
			update := task.Update(step, f)
			if n := len(received); n > 0 && slices.Equal(received[n-1].GetUuid(), update.GetUuid()) {
				require.True(t, proto.Equal(received[n-1].GetStatus(), update.GetStatus()), "an update changed")
			} else {
				require.True(t, n == 0 || received[n-1].GetStatus().GetState() < update.GetStatus().GetState(), "out of order")
				received = append(received, update)
			}
			if ack {
				note(task.WithAck(update.GetUuid(), f))
			}
		}
		work := func() {
			switch action, _ := task.Next(at(clock), f); action {
			case Start:
				if unit.Phase() == runtime.Created {
					unit.StartedAt = at(clock)
				}
			case StopGracefully, StopForcibly:
				task.Done.StoppedGracefully, task.Done.StoppedForcibly = true, action == StopForcibly
				if unit.Phase() == runtime.Created {
					end(runtime.Outcome{NotStarted: "stopped"})
				} else if action == StopForcibly {
					end(runtime.Outcome{Exit: &runtime.Exit{Signal: 9}})
				}
			case Release:
				task.Done.Released = true
			case Destroy:
				require.False(t, at(clock).Before(task.TokenExpiry), "destroyed while its token was good")
				destroyed = true
			}
			task.Observe(unit)
		}

		for _, event := range rapid.SliceOfN(rapid.IntRange(0, 6), 15, 60).Draw(t, "events") {
			switch clock++; event {
			case 0, 1:
				work()
			case 2, 3:
				receive(event == 2)
			case 4:
				note(task.WithKill(at(clock), nil, KillRequested, f))
			case 5:
				task = TaskOf(unit)
			case 6:
				if unit.Phase() == runtime.Running {
					end(runtime.Outcome{Exit: &runtime.Exit{}})
				}
			}
		}
		note(task.WithKill(at(clock), nil, KillRequested, f))
		for ; !destroyed; clock++ {
			require.Less(t, clock, 200, "the task is never cleaned up")
			receive(true)
			work()
		}
		require.True(t, proto.Equal(task.Status(), received[len(received)-1].GetStatus()), "the end was not delivered")
		require.Equal(t, !unit.StartedAt.IsZero(), received[0].GetStatus().GetState() == pb.TaskState_TASK_STARTING)
	})
}

// These bytes are what version 1 stores. They must open in every later release.
func TestStoredVersion1Opens(t *testing.T) {
	task := TaskOf(runtime.Unit{
		Definition: runtime.Definition{
			ID: "0123456789abcdef01234567",
			Spec: []byte(`{"version":1,"data":{"framework":"f","token":"k","tokenExpiry":"2027-01-01T00:00:30Z","at":"2027-01-01T00:00:00Z",` +
				`"sandbox":"/s","user":"u","role":"*","checkpoint":true,"spec":"CgF0GgYKBHRydWU="}}`),
			Notes: []byte(`{"version":1,"data":{"kill":{"at":"2027-01-01T00:00:01Z","deadline":"2027-01-01T00:00:04Z","cause":"request",` +
				`"announced":true,"delivered":true},"acked":20}}`),
		},
	})
	require.Empty(t, task.Damage)
	require.True(t, proto.Equal(newTask().Spec, task.Spec))
	require.Equal(t, Accepted{Framework: "f", Token: "k", TokenExpiry: at(30), At: epoch, Sandbox: "/s", User: "u", Role: "*", Checkpoint: true, Spec: task.Spec}, task.Accepted)
	require.Equal(t, Notes{Kill: Kill{At: at(1), Deadline: at(4), Cause: KillRequested, Announced: true, Delivered: true}, Acked: StepRunning}, task.Notes)
	require.Equal(t, "fc323de183a25d298985a1f1c1145c84", hex.EncodeToString(task.uuid(StepEnded)))
	require.EqualValues(t, "058a8734a24ca040b068d90f", FrameworkUnit("f"))

	f, err := DecodeFramework([]byte(`{"version":1,"data":{"spec":"CgFm","tearingDown":true}}`))
	require.NoError(t, err)
	require.True(t, f.ID() == "f" && f.TearingDown)
	node, err := DecodeNodeNotes([]byte(`{"version":1,"data":{"id":"n","tornDown":["u"]}}`))
	require.NoError(t, err)
	require.Equal(t, NodeNotes{ID: "n", TornDown: []runtime.ID{"u"}}, node)
	_, err = DecodeNodeNotes([]byte(`{"version":2,"data":{"id":"n"}}`))
	require.ErrorContains(t, err, "format 2")
}
