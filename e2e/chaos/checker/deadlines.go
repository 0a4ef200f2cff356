package checker

import "time"

// checkDeadlines wants a task killed neither before a deadline nor long after it.
//
// A request is logged before it is made and an end after it is seen, so the time
// between the two is never less than the node's own, however slow the machine is.
func (j *judge) checkDeadlines(t *task) {
	if line := t.first(Overstayed); line != never {
		j.broke(OnTime, t.name, "(%+v) was still running on line %d", t.Plan, line)
	}
	end := t.end()
	if end.line == never || t.struck(DamageRecord) {
		return
	}
	since := func(kind Kind) time.Duration {
		return time.Duration(end.Millis-t.all(kind)[0].Millis+1) * time.Millisecond
	}
	killed := end.Status.Signal == sigkill && !end.Status.OOM && t.first(Kill) < end.line && !t.struck(RemoveCgroup)
	switch {
	case end.Status.Overdue && t.MaxTime == 0:
		j.broke(OnTime, t.name, "has no time limit, yet line %d gives that as the cause", end.line)
	case end.Status.Overdue && since(Asked) < t.MaxTime:
		j.broke(OnTime, t.name, "was killed within %v, under a time limit of %v", since(Asked), t.MaxTime)
	case killed && !end.Status.Overdue && t.first(Ending) == never && since(Kill) < t.Grace && !j.during(t.first(Asked), end.line, Drain):
		j.broke(OnTime, t.name, "got SIGKILL within %v, in a grace period of %v", since(Kill), t.Grace)
	}
}
