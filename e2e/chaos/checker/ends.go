package checker

import (
	"slices"
	"strings"

	pb "tasklet/api/tasklet/v1"
)

const sigkill, sigterm = 9, 15

// keeperDeaths are the faults that a keeper does not survive.
var keeperDeaths = []Fault{KillKeeper, KillBoth, Reboot}

// checkEnd wants one terminal state, and that to be what the task itself says happened.
func (j *judge) checkEnd(t *task) {
	end := t.end()
	if forgotten := t.first(Forgotten); forgotten != never && t.first(Accepted, Ran) != never && !j.mayForget(t, forgotten) {
		j.broke(TrueEnd, t.name, "was forgotten by line %d", forgotten)
	}
	switch {
	case end.line != never:
	case t.first(Accepted, Ran) == never:
		return
	case t.first(Forgotten) == never:
		j.broke(TrueEnd, t.name, "was accepted and never ended")
		return
	default:
		j.Excused["forgotten"]++
		return
	}
	if t.struck(DamageRecord) {
		if !j.killAsked(t, end.line) && !j.during(t.first(Asked), end.line, keeperDeaths...) {
			j.broke(TrueEnd, t.name, "was ended unasked for its damaged record, by line %d", end.line)
		}
		return
	}
	j.checkSteady(t, end)
	if why := j.untrue(t, end); why != "" {
		j.broke(TrueEnd, t.name, "(%+v) ended on line %d as %+v, %q: %s", t.Plan, end.line, end.Status, end.Text, why)
	}
}

func (j *judge) killAsked(t *task, line int) bool {
	return t.first(Kill) < line || !t.CRI && j.during(t.first(Asked), line, Drain)
}

// mayForget is true after a reboot, and for an ended task that only the disk could remember.
func (j *judge) mayForget(t *task, line int) bool {
	from := t.first(Asked)
	return j.during(from, line, Reboot) || t.struck(DamageRecord) ||
		!t.CRI && (!t.Acknowledges || t.end().line < line || t.first(Abandoned) < line) && j.during(from, line, FullDisk, DamageFile, NoDescriptors)
}

// checkSteady wants every answer after the first word of the end to repeat it.
func (j *judge) checkSteady(t *task, end Event) {
	plain := func(s Status) Status {
		if s.State == pb.TaskState_TASK_LOST {
			s.State = pb.TaskState_TASK_GONE
		}
		return s
	}
	answered := false // an answer may have been on its way while an update overtook it
	for _, e := range t.all(Seen, Update) {
		if e.Status.Terminal() && plain(e.Status) != plain(end.Status) || e.Kind == Seen && answered && !e.Status.Terminal() {
			j.broke(TrueEnd, t.name, "was %+v on line %d, and %+v on line %d", end.Status, end.line, e.Status, e.line)
			return
		}
		answered = answered || e.Kind == Seen && e.Status.Terminal()
	}
}

// untrue says what is wrong with a task's end, if anything is.
func (j *judge) untrue(t *task, end Event) string {
	s, asked := end.Status, j.killAsked(t, end.line)
	switch {
	case !t.CRI && !slices.Contains(statesFor(s, asked), s.State) && (!t.Overdue || s.State != pb.TaskState_TASK_FAILED):
		return "the state does not fit"
	case s.OOM && t.Fate != Overeats:
		return "it had memory enough"
	case s.NeverStarted:
		return j.untrueRefusal(t, end, asked)
	case !s.known() && s.State == pb.TaskState_TASK_KILLED && t.first(Ran) == never && !t.wasRunning():
		return "" // a teardown or a drain came before its start
	case !s.known():
		if !j.mayLoseStatus(t, end) {
			return "no fault can have hidden its status"
		}
		j.Excused["status unknown"]++
		return ""
	case t.first(Ran) != never && t.first(Ran) > end.line, t.first(Ending) != never && t.first(Ending) > end.line:
		return "it was still running"
	}
	ownDoing := t.first(Ending) != never
	switch {
	case ownDoing && t.Fate == Exits && s.Code == int(t.Code),
		ownDoing && t.Fate == Crashes && s.Signal == t.Signal,
		ownDoing && t.Fate == Overeats && s.Signal == sigkill && s.OOM,
		t.first(Signalled) < end.line && s.Signal == t.Signal,
		asked && (s.Signal == sigterm || s.Signal == sigkill),
		t.struck(RemoveCgroup) && s.Signal == sigkill:
		return ""
	case ownDoing && t.Fate == Overeats && s.Signal == sigkill && j.mayMissOOM(t, end):
		j.Excused["OOM shown as SIGKILL"]++
		return ""
	}
	return "that is not how it ended"
}

func statesFor(s Status, killAsked bool) (states []pb.TaskState) {
	if killAsked {
		states = append(states, pb.TaskState_TASK_KILLED)
	}
	switch {
	case s.OOM, s.NeverStarted, s.Code > 0:
		return append(states, pb.TaskState_TASK_FAILED)
	case s.Code == 0:
		return append(states, pb.TaskState_TASK_FINISHED)
	case s.Signal == sigterm: // only a kill sends it
		return states
	case s.Signal != 0:
		return append(states, pb.TaskState_TASK_FAILED)
	default:
		return append(states, pb.TaskState_TASK_GONE, pb.TaskState_TASK_LOST)
	}
}

func (j *judge) untrueRefusal(t *task, end Event, killAsked bool) string {
	switch {
	case t.first(Ran) != never:
		return "it did start"
	case t.Fate == CannotStart, killAsked:
	case j.during(t.first(Asked), end.line, FullDisk, NoDescriptors, DamageFile), j.during(t.first(Asked), end.line, keeperDeaths...):
		j.Excused["launch failed"]++
	default:
		return "nothing kept it from starting"
	}
	return ""
}

// mayLoseStatus is true if both processes were down. The keeper's death alone
// excuses only a launch under way, unless the kernel is old.
func (j *judge) mayLoseStatus(t *task, end Event) bool {
	until := end.line
	for _, e := range t.all(Seen, Update) {
		if j.KeepsStatus && e.Status.State == pb.TaskState_TASK_RUNNING && e.line < t.first(Ending, Kill, Signalled, Began) {
			until = min(until, e.line)
		}
	}
	from := t.first(Asked)
	if j.during(from, end.line, NoDescriptors) { // the daemon may have no handle of it
		until = end.line
	}
	return j.during(from, end.line, KillBoth, Reboot) || j.during(from, until, KillKeeper)
}

// mayMissOOM is true of a container whose count goes with it, if its launch was not over or the keeper was dead.
func (j *judge) mayMissOOM(t *task, end Event) bool {
	launched := slices.ContainsFunc(t.all(Seen), func(e Event) bool {
		return e.Status.State == pb.TaskState_TASK_RUNNING && e.line < t.first(Ending)
	})
	return t.CRI && j.DropsOOMCount && (!launched || j.during(t.first(Asked), end.line, KillKeeper, KillBoth))
}

// checkOutput knows that a task prints its name between its first act and its last.
func (j *judge) checkOutput(t *task) {
	for _, e := range t.all(Output) {
		from, want := t.first(Asked), t.name+"\n"
		switch {
		case e.Text == want, e.Text == "" && t.first(Ending) == never, j.during(from, e.line, FullDisk, Reboot):
		case t.Copied && e.Text != "" && strings.ReplaceAll(e.Text, want, "") == "" && j.during(from, e.line, keeperDeaths...):
		case t.Copied && !t.end().Status.known():
		default:
			j.broke(TrueEnd, t.name, "printed its name once, but line %d has %q", e.line, e.Text)
		}
	}
}
