package checker

import (
	"slices"

	pb "tasklet/api/tasklet/v1"
)

// checkUpdates wants each update to come unchanged until it is acknowledged, and only then the next.
func (j *judge) checkUpdates(t *task) {
	if !t.Acknowledges || t.struck(DamageRecord) {
		return
	}
	var states []pb.TaskState
	var head Event
	var restarts int
	acked, earlier := true, map[string]bool{}
	for _, e := range t.all(Update, Ack) {
		state := e.Status.State
		switch {
		case e.Kind == Ack:
			acked = acked || e.UUID == head.UUID
			continue
		case e.UUID == head.UUID && e.Status == head.Status:
			continue
		case e.UUID == head.UUID:
			j.broke(InOrder, t.name, "the update of line %d came changed on line %d", head.line, e.line)
		case state == pb.TaskState_TASK_STAGING && restarts < t.Restarts && !earlier[e.UUID] && !head.Status.Terminal():
			restarts++ // A restart's update takes the place of any that waited.
		case !acked:
			j.broke(InOrder, t.name, "the update of line %d overtook that of line %d, which was not acknowledged", e.line, head.line)
		case earlier[e.UUID], head.Status.Terminal(), state < head.Status.State, state == head.Status.State && state != pb.TaskState_TASK_RUNNING:
			j.broke(InOrder, t.name, "%v on line %d came after %v", state, e.line, head.Status.State)
		case state == pb.TaskState_TASK_GONE && !t.PartitionAware, state == pb.TaskState_TASK_LOST && t.PartitionAware:
			j.broke(InOrder, t.name, "%v on line %d is not in its framework's terms", state, e.line)
		}
		head, acked, earlier[e.UUID] = e, false, true
		states = append(states, state)
		j.Updates++
	}

	// A reboot takes the updates that wait, and a teardown those that nobody waits for.
	if t.first(Accepted) == never || t.first(Abandoned) != never {
		return
	}
	if !head.Status.Terminal() || !acked {
		if !j.during(t.first(Asked), t.first(Drained), Reboot) {
			j.broke(InOrder, t.name, "its updates stopped at %v", states)
		}
	} else if t.first(Ran) != never && head.Status.known() &&
		(!slices.Contains(states, pb.TaskState_TASK_STARTING) || !slices.Contains(states, pb.TaskState_TASK_RUNNING)) {
		j.broke(InOrder, t.name, "it ran, but its updates were only %v", states)
	}
}
