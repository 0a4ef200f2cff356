package checker

import (
	"slices"

	pb "tasklet/api/tasklet/v1"
)

// checkAssigned wants a task of a custom executor to finish, and its framework to get every update that the node has acknowledged.
func (j *judge) checkAssigned(t *task) {
	from, end := t.first(Asked), t.end()
	if t.first(Accepted, Ran) == never {
		return
	}
	if end.line != never {
		j.checkSteady(t, end)
	}
	rebooted := j.during(from, t.first(Drained), Reboot)
	for _, reported := range t.all(Reported) {
		// The node acknowledges an update that comes after it has ended the task itself, and drops that.
		arrived := slices.ContainsFunc(t.all(Update), func(e Event) bool { return e.UUID == reported.UUID })
		if !arrived && !rebooted && end.Status.State == pb.TaskState_TASK_FINISHED {
			j.broke(InOrder, t.name, "the update that was acknowledged on line %d never reached its framework", reported.line)
		}
	}
	switch {
	case end.Status.State == pb.TaskState_TASK_FINISHED && t.first(Ending) < end.line:
	case end.Status.State == pb.TaskState_TASK_FINISHED:
		j.broke(TrueEnd, t.name, "finished on line %d, before its executor said so", end.line)
	case rebooted, j.during(j.executorAsked[t.AssignedTo], end.line, Drain):
	case end.Status.NeverStarted && j.during(j.executorAsked[t.AssignedTo], end.line, NoDescriptors, FullDisk, DamageFile):
		j.Excused["executor failed to start"]++
	default:
		j.broke(TrueEnd, t.name, "did not finish, but is %+v: %q", end.Status, end.Text)
	}
}
