package checker

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
)

var (
	starting = Status{State: pb.TaskState_TASK_STARTING, Code: NoCode}
	running  = Status{State: pb.TaskState_TASK_RUNNING, Code: NoCode}
	failed   = Status{State: pb.TaskState_TASK_FAILED, Code: 7}
	lost     = Status{State: pb.TaskState_TASK_LOST, Code: NoCode}
)

// Places in the good history.
const atRan, atRunning, atEnding, atEnd, atOutput, atCensus = 3, 6, 8, 9, 11, 13

func good() []Event {
	events := []Event{
		{Kind: Census, Counts: map[string]int{"mount": 1}},
		{Kind: Asked, Plan: Plan{Fate: Exits, Code: 7, Slots: 2, Acknowledges: true}},
		{Kind: Accepted, Incarnation: "one"},
		{Kind: Ran},
		{Kind: Update, UUID: "a", Status: starting}, {Kind: Ack, UUID: "a"},
		{Kind: Update, UUID: "b", Status: running}, {Kind: Ack, UUID: "b"},
		{Kind: Ending},
		{Kind: Update, UUID: "c", Status: failed}, {Kind: Ack, UUID: "c"},
		{Kind: Output, Text: "t\n"},
		{Kind: Drained},
		{Kind: Census, Counts: map[string]int{"mount": 1}},
	}
	for i := 1; i < atCensus; i++ {
		events[i].Task = "t"
	}
	return events
}

func with(at int, events ...Event) []Event { return slices.Insert(good(), at, events...) }

func edited(at int, edit func(*Event)) []Event {
	events := good()
	edit(&events[at])
	return events
}

// lostAfter has the task end with no status, and a fault at a place.
func lostAfter(at int, fault Fault) []Event {
	return slices.Insert(edited(atEnd, func(e *Event) { e.Status = lost }), at, Event{Kind: Began, Fault: fault}, Event{Kind: Healed, Fault: fault})
}

func numbered(events []Event) []Event {
	for i := range events {
		events[i].line = i + 1
	}
	return events
}

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		events []Event
		broken Claim
	}{
		"all is well":                    {good(), ""},
		"an update comes twice":          {with(atRunning+1, good()[atRunning]), ""},
		"both were down":                 {lostAfter(atEnding, KillBoth), ""},
		"the keeper died in the launch":  {lostAfter(atRan, KillKeeper), ""},
		"the keeper died later":          {lostAfter(atEnding, KillKeeper), TrueEnd},
		"only the daemon died":           {lostAfter(atRan, KillDaemon), TrueEnd},
		"both died after its end":        {lostAfter(atOutput, KillBoth), TrueEnd},
		"another exit code":              {edited(atEnd, func(e *Event) { e.Status.Code = 8 }), TrueEnd},
		"killed unasked":                 {edited(atEnd, func(e *Event) { e.Status.State = pb.TaskState_TASK_KILLED }), TrueEnd},
		"two ends":                       {with(atOutput, Event{Kind: Seen, Task: "t", Status: lost}), TrueEnd},
		"forgotten":                      {with(atOutput, Event{Kind: Forgotten, Task: "t"}), TrueEnd},
		"output is lost":                 {edited(atOutput, func(e *Event) { e.Text = "" }), TrueEnd},
		"it ran twice":                   {with(atRan, good()[atRan]), RunsOnce},
		"it was made twice":              {with(atRan, Event{Kind: Accepted, Task: "t", Incarnation: "two"}), RunsOnce},
		"it was refused and ran":         {with(atRan, Event{Kind: Refused, Task: "t"}), RunsOnce},
		"an update is left out":          {slices.Delete(good(), atRunning, atRunning+2), InOrder},
		"an update overtakes":            {slices.Delete(good(), atRunning+1, atRunning+2), InOrder},
		"an update comes back":           {with(atEnding, good()[atRunning-2:atRunning]...), InOrder},
		"the end is never sent":          {edited(atEnd, func(e *Event) { e.Kind = Seen }), InOrder},
		"too much runs":                  {edited(1, func(e *Event) { e.Plan.Slots = 3 }), InBounds},
		"the node itself counts too far": {with(atRan, Event{Kind: Usage, Slots: 3}), InBounds},
		"a mount is left":                {edited(atCensus, func(e *Event) { e.Counts["mount"]++ }), NoLeak},
		"nobody counted":                 {good()[:atCensus], NoLeak},
	} {
		violations := Check(numbered(c.events), Node{Slots: 2, KeepsStatus: true}).Violations
		require.Equal(t, c.broken == "", len(violations) == 0, "%s: %v", name, violations)
		for _, violation := range violations {
			require.Equal(t, c.broken, violation.Claim, "%s: %v", name, violation)
		}
	}
}

func TestAnOOMMayBeMissedOnlyWhereAndWhenItsCountIsDropped(t *testing.T) {
	plainKill := func(meanwhile ...Event) []Event {
		return slices.Concat(
			[]Event{{Kind: Census}, {Kind: Asked, Task: "t", Plan: Plan{Fate: Overeats, CRI: true}}, {Kind: Ran, Task: "t"}},
			meanwhile,
			[]Event{
				{Kind: Ending, Task: "t"},
				{Kind: Seen, Task: "t", Status: Status{State: pb.TaskState_TASK_FAILED, Code: NoCode, Signal: sigkill}},
				{Kind: Census},
			})
	}
	watched := Event{Kind: Seen, Task: "t", Status: running}
	for name, c := range map[string]struct {
		events         []Event
		drops, excused bool
	}{
		"at its start":           {plainKill(), true, true},
		"with the keeper dead":   {plainKill(watched, Event{Kind: Began, Fault: KillKeeper}), true, true},
		"with the daemon dead":   {plainKill(watched, Event{Kind: Began, Fault: KillDaemon}), true, false},
		"later":                  {plainKill(watched), true, false},
		"with the keeper slow":   {plainKill(watched, Event{Kind: Began, Fault: StopKeeper}), true, false},
		"where the count stands": {plainKill(), false, false},
	} {
		violations := Check(numbered(c.events), Node{DropsOOMCount: c.drops}).Violations
		require.Equal(t, c.excused, len(violations) == 0, "%s: %v", name, violations)
	}
}
