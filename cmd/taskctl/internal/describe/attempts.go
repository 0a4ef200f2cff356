package describe

import (
	"fmt"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
)

// ofWaiting is ofLive for a task that is queued or between two attempts. For any other it is empty.
func (t summarizer) ofWaiting() (summary, advice string) {
	switch t.task.GetStage() {
	case pb.LaunchStage_LAUNCH_STAGE_QUEUE:
		return fmt.Sprintf("%s has been queued for %s, and is %s.", t.ID, t.since(t.StageAt), t.Message),
			"It starts by itself. `taskctl node` shows what is free, and " + t.command("kill") + " takes it out of the queue."
	case pb.LaunchStage_LAUNCH_STAGE_BACKOFF:
		return fmt.Sprintf("%s is %s. The next attempt starts in %s.", t.ID, t.Message, text.Span(max(t.RestartAt.Sub(t.now), 0))),
			"See " + t.command("logs --previous") + ". " + t.command("restart") + " starts it now, and " + t.command("kill") + " ends it for good."
	case pb.LaunchStage_LAUNCH_STAGE_STOP:
		return fmt.Sprintf("%s is %s. The attempt before has been stopping for %s.", t.ID, t.Message, t.since(t.StageAt)), ""
	default:
		return "", ""
	}
}

// attemptRows says why each of the earlier attempts ended.
func (s Description) attemptRows() (rows [][]string) {
	if len(s.Attempts) > 0 {
		rows = [][]string{nil, {"ATTEMPT", "ENDED", "RAN FOR", "WHY"}}
	}
	for _, a := range s.Attempts {
		ranFor := "-"
		if !a.StartedAt.IsZero() {
			ranFor = text.Span(max(a.FinishedAt.Sub(a.StartedAt), 0))
		}
		rows = append(rows, []string{fmt.Sprint(a.Number), text.Clock(a.FinishedAt), ranFor, a.Message})
	}
	return rows
}
