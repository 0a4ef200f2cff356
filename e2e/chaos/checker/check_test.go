package checker

import (
	"slices"
	"strings"
	"testing"
	"time"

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
		{Kind: Output, Text: "t\nt", Stderr: "t begins\nt ends\n"},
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

// printed has the task say that it has printed all, and edits what the node has of that.
func printed(edit func(*Event)) []Event {
	return slices.Insert(edited(atOutput, edit), atEnding, Event{Kind: Printed, Task: "t"})
}

// lostAfter has the task end with no status, and a fault at a place.
func lostAfter(at int, fault Fault) []Event {
	return slices.Insert(edited(atEnd, func(e *Event) { e.Status = lost }), at, Event{Kind: Began, Fault: fault}, Event{Kind: Healed, Fault: fault})
}

// restarted gives the task a policy of one restart, and has it run so many times.
func restarted(runs int) []Event {
	events := edited(1, func(e *Event) { e.Plan.Restarts = 1 })
	events[atOutput].Text = strings.Repeat(events[atOutput].Text, runs)
	events[atOutput].Stderr = strings.Repeat(events[atOutput].Stderr, runs)
	for range runs - 1 {
		events = slices.Insert(events, atEnding, events[atEnding], events[atRan])
	}
	return events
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
		"both were down":                 {lostAfter(atEnding, KillBoth), TrueEnd},
		"the keeper died in the launch":  {lostAfter(atRan, KillKeeper), TrueEnd},
		"the keeper died later":          {lostAfter(atEnding, KillKeeper), TrueEnd},
		"only the daemon died":           {lostAfter(atRan, KillDaemon), TrueEnd},
		"both died after its end":        {lostAfter(atOutput, KillBoth), TrueEnd},
		"another exit code":              {edited(atEnd, func(e *Event) { e.Status.Code = 8 }), TrueEnd},
		"killed unasked":                 {edited(atEnd, func(e *Event) { e.Status.State = pb.TaskState_TASK_KILLED }), TrueEnd},
		"two ends":                       {with(atOutput, Event{Kind: Seen, Task: "t", Status: lost}), TrueEnd},
		"forgotten":                      {with(atOutput, Event{Kind: Forgotten, Task: "t"}), TrueEnd},
		"forgotten in a later reboot":    {with(atOutput, Event{Kind: Began, Fault: Reboot}, Event{Kind: Forgotten, Task: "t"}), TrueEnd},
		"it overstayed":                  {with(atEnding, Event{Kind: Overstayed, Task: "t"}), OnTime},
		"output is lost":                 {printed(func(e *Event) { e.Text = "" }), TrueEnd},
		"a byte of stderr is lost":       {printed(func(e *Event) { e.Stderr = e.Stderr[1:] }), TrueEnd},
		"output is repeated":             {edited(atOutput, func(e *Event) { e.Text = "t\n" + e.Text }), TrueEnd},
		"it did not live to print all":   {edited(atOutput, func(e *Event) { e.Text = "t\n" }), ""},
		"a kill is no excuse for output": {slices.Insert(printed(func(e *Event) { e.Text = "t\n" }), atEnding, Event{Kind: Began, Fault: KillBoth}, Event{Kind: Healed, Fault: KillBoth}), TrueEnd},
		"it ran twice":                   {with(atRan, good()[atRan]), RunsOnce},
		"it had its restart":             {restarted(2), ""},
		"it never had its restart":       {restarted(1), TrueEnd},
		"it had a restart too many":      {restarted(3), RunsOnce},
		"it was to wait and was refused": {[]Event{good()[0], {Kind: Asked, Task: "t", Plan: Plan{Queued: true}}, {Kind: Refused, Task: "t"}, good()[atCensus]}, InBounds},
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

func TestOnlyAnOldKernelLetsAKillHideAStatus(t *testing.T) {
	require.Empty(t, Check(numbered(lostAfter(atEnding, KillKeeper)), Node{Slots: 2}).Violations)
	require.NotEmpty(t, Check(numbered(lostAfter(atEnding, KillDaemon)), Node{Slots: 2}).Violations)
}

func TestAKillOfTheKeeperExcusesNoFailedLaunch(t *testing.T) {
	events := []Event{
		{Kind: Census}, {Kind: Asked, Task: "t", Plan: Plan{Fate: Exits}}, {Kind: Began, Fault: KillKeeper},
		{Kind: Seen, Task: "t", Status: Status{State: pb.TaskState_TASK_FAILED, Code: NoCode, NeverStarted: true}}, {Kind: Census},
	}
	require.NotEmpty(t, Check(numbered(events), Node{}).Violations)
}

func TestNoSIGKILLComesBeforeItsDeadline(t *testing.T) {
	overdue := Status{State: pb.TaskState_TASK_FAILED, Code: NoCode, Signal: sigkill, Overdue: true}
	killed := Status{State: pb.TaskState_TASK_KILLED, Code: NoCode, Signal: sigkill}
	for end, plan := range map[Status]Plan{overdue: {MaxTime: time.Second}, killed: {Grace: time.Second}} {
		for millis, inTime := range map[int64]bool{900: false, 1000: true} {
			events := []Event{
				{Kind: Census}, {Kind: Asked, Task: "t", Plan: plan}, {Kind: Kill, Task: "t"},
				{Kind: Seen, Task: "t", Status: end, Millis: millis}, {Kind: Census},
			}
			violations := Check(numbered(events), Node{}).Violations
			require.Equal(t, inTime, len(violations) == 0, "%+v after %d ms: %v", plan, millis, violations)
		}
	}
}

func TestALaunchMayBeGivenUpOnlyAtTheFifthDeath(t *testing.T) {
	events := []Event{{Kind: Census}, {Kind: Asked, Task: "t", Plan: Plan{Fate: Exits}}}
	givenUp := Event{Kind: Seen, Task: "t", Status: Status{State: pb.TaskState_TASK_FAILED, Code: NoCode, NeverStarted: true}}
	givenUp.Text = "killed because taskletd died 5 times while its launch was under way"
	for deaths := 1; deaths <= 5; deaths++ {
		events = append(events, Event{Kind: Began, Fault: KillDaemon}, Event{Kind: Healed, Fault: KillDaemon})
		violations := Check(numbered(slices.Concat(events, []Event{givenUp, {Kind: Census}})), Node{}).Violations
		require.Equal(t, deaths == 5, len(violations) == 0, "%d deaths: %v", deaths, violations)
	}
	givenUp.Text = "cannot make the sandbox"
	require.NotEmpty(t, Check(numbered(slices.Concat(events, []Event{givenUp, {Kind: Census}})), Node{}).Violations, "deaths excuse no other failure")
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
	// A task without an image is counted in its slice, which stays.
	for _, image := range []bool{true, false} {
		events := plainKill()
		events[1].Plan = Plan{Fate: Overeats, Image: image}
		violations := Check(numbered(events), Node{DropsOOMCount: true}).Violations
		require.Equal(t, image, len(violations) == 0, violations)
	}
}

func TestStreamsAreJudgedByteForByte(t *testing.T) {
	event := func(kind Kind, text string) Event { return Event{Kind: kind, Task: "t", Stream: TaskInput, Text: text} }
	sent := event(Sent, "abc")
	fault := func(fault Fault, events ...Event) []Event {
		return append([]Event{sent, {Kind: Began, Fault: fault}, {Kind: Healed, Fault: fault}}, events...)
	}
	for name, c := range map[string]struct {
		events []Event
		exact  bool
	}{
		"it arrived":                  {[]Event{sent, event(Heard, "abc")}, true},
		"it never arrived":            {[]Event{sent}, false},
		"a kill changed it":           {fault(KillBoth, event(Heard, "ab")), false},
		"a kill cut it":               {fault(KillDaemon, event(Cut, "gone")), false},
		"a full disk cut it":          {fault(FullDisk, event(Cut, "no room")), true},
		"a full disk changed it":      {fault(FullDisk, event(Cut, "no room"), event(Heard, "ab")), false},
		"a full disk cut it silently": {fault(FullDisk), false},
	} {
		violations := Check(numbered(with(atEnding, c.events...)), Node{Slots: 2, KeepsStatus: true}).Violations
		require.Equal(t, c.exact, len(violations) == 0, "%s: %v", name, violations)
	}
}

func TestVerdictsOnWindows(t *testing.T) {
	both := []Event{{Kind: Began, Fault: KillBoth}, {Kind: Healed, Fault: KillBoth}}
	forgotten := Event{Kind: Forgotten, Task: "t"}
	for name, c := range map[string]struct {
		events []Event
		broken Claim
	}{
		"its job was held":    {with(atEnding, Event{Kind: Holders, Task: "t", Slots: 1}), ""},
		"nobody held its job": {with(atEnding, Event{Kind: Holders, Task: "t"}), KeepsName},
		"it ran through a kill of both, and was forgotten": {with(atEnding, both[0], both[1], forgotten), TrueEnd},
		"it ended while both were dead, and was forgotten": {slices.Insert(with(atEnd, both[1], forgotten), atEnding, both[0]), ""},
		"it was running when the keeper died":              {lostAfter(atEnding, KillKeeper), TrueEnd},
		"it has the code of a kill that nobody asked for":  {edited(atEnd, func(e *Event) { e.Status.Code = killedCode }), TrueEnd},
	} {
		violations := Check(numbered(c.events), Node{Slots: 2, KeepsStatus: true, Windows: true}).Violations
		require.Equal(t, c.broken == "", len(violations) == 0, "%s: %v", name, violations)
		for _, violation := range violations {
			require.Equal(t, c.broken, violation.Claim, "%s: %v", name, violation)
		}
	}
}
