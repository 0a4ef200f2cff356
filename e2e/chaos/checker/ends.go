package checker

import (
	"slices"
	"strings"

	pb "tasklet/api/tasklet/v1"
)

const sigkill, sigterm = 9, 15

// deathsToGiveUp is how many deaths of the daemon a launch may be under way at.
const deathsToGiveUp = 5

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
		if !j.killAsked(t, end.line) && !j.during(t.first(Asked), end.line, Reboot) {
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

// mayForget is true after a reboot that came before the task's end was reported, and
// for an ended task that only the disk could remember. CRI's containers have no history.
func (j *judge) mayForget(t *task, line int) bool {
	from := t.first(Asked)
	reported := min(t.end().line, line)
	if t.CRI {
		reported = line
	}
	return j.during(from, reported, Reboot) || t.struck(DamageRecord) || j.mayLoseRecord(t, reported) ||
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
	case !t.CRI && !slices.Contains(statesFor(s, asked), s.State) && (!s.Overdue || s.State != pb.TaskState_TASK_FAILED):
		return "the state does not fit"
	case s.OOM && t.Fate != Overeats:
		return "it had memory enough"
	case s.NeverStarted:
		return j.untrueRefusal(t, end, asked)
	case !s.known() && s.State == pb.TaskState_TASK_KILLED && t.neverBegun() && (t.Restarts > 0 || !t.wasRunning()):
		return "" // a teardown or a drain came before its start, or between two attempts
	case j.cutShortByDisk(t):
		j.Excused["start cut short on a full disk"]++
		return ""
	case !s.known() && j.mayLoseLaunch(t, end):
		j.Excused["launch lost with the keeper"]++
		return ""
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
		asked && j.Windows && (s.Code == killedCode || s.Code == interruptedCode),
		s.Overdue && s.Signal == sigkill,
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
	case !t.neverBegun():
		return "it did start"
	case t.Fate == CannotStart, killAsked:
	case j.during(t.first(Asked), end.line, NoDescriptors):
		j.Excused["launch failed for want of descriptors"]++
	case j.during(t.first(Asked), end.line, FullDisk, DamageFile) && !strings.Contains(end.Text, "launcher"):
		j.Excused["launch failed on a full or damaged disk"]++
	case j.times(t.first(Asked), end.line, KillDaemon, KillBoth) >= deathsToGiveUp && strings.Contains(end.Text, "taskletd died"):
		j.Excused["launch given up"]++
	default:
		return "nothing kept it from starting"
	}
	return ""
}

// checkRestarts wants a task that fails to have had every attempt that its policy gives.
func (j *judge) checkRestarts(t *task) {
	from, end := t.first(Asked), t.end().line
	switch {
	case t.Restarts == 0, end == never, !t.neverBegun():
	case j.killAsked(t, end), j.during(from, end, Reboot):
	case j.during(from, end, NoDescriptors, FullDisk, DamageFile):
		j.Excused["attempt failed to start"]++
	default:
		j.broke(TrueEnd, t.name, "ended on line %d after %d of its %d attempts", end, len(t.all(Ran)), t.attempts())
	}
}

// cutShortByDisk is true of a container that crun has killed as it began, for want of room for its state.
func (j *judge) cutShortByDisk(t *task) bool {
	end := t.end()
	return !end.Status.known() && !end.Status.NeverStarted && strings.Contains(end.Text, "crun failed") && j.during(t.first(Asked), end.line, FullDisk)
}

// mayLoseStatus is true only on a kernel that tells a status to none but the process's parent.
func (j *judge) mayLoseStatus(t *task, end Event) bool {
	return !j.KeepsStatus && j.during(t.first(Asked), end.line, KillKeeper, KillBoth)
}

// mayMissOOM is true of a container whose count goes with it, if its launch was not over or the keeper was dead.
func (j *judge) mayMissOOM(t *task, end Event) bool {
	launched := slices.ContainsFunc(t.all(Seen), func(e Event) bool {
		return e.Status.State == pb.TaskState_TASK_RUNNING && e.line < t.first(Ending)
	})
	return (t.CRI || t.Image) && j.DropsOOMCount && (!launched || j.during(t.first(Asked), end.line, KillKeeper, KillBoth))
}

// checkOutput wants each stream byte for byte, or its beginning if the task did not live to print it all.
func (j *judge) checkOutput(t *task) {
	runs := max(1, len(t.all(Ran)))
	stdout, stderr := t.Output(t.name)
	stdout = strings.Repeat(stdout, runs)
	stderr = strings.Repeat(stderr, runs)
	for _, e := range t.all(Output) {
		from := t.first(Asked)
		switch {
		case e.Text == stdout && e.Stderr == stderr:
		case t.first(Ran) == never && e.Text == "": // An OCI runtime says on stderr why it could not start it.
		case len(t.all(Printed)) < runs && strings.HasPrefix(stdout, e.Text) && strings.HasPrefix(stderr, e.Stderr):
		case j.cutShortByDisk(t) && strings.HasPrefix(stdout, e.Text): // crun adds its own words to stderr.
		case j.during(from, e.line, Reboot), t.struck(DamageRecord) && j.during(from, e.line, keeperDeaths...):
			j.Excused["output cut short"]++
		default:
			j.broke(TrueEnd, t.name, "printed %d and %d bytes, but line %d has %d and %d: %.200q and %.200q",
				len(stdout), len(stderr), e.line, len(e.Text), len(e.Stderr), e.Text, e.Stderr)
		}
	}
}
