package describe

import (
	"context"
	"fmt"
	"slices"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/selector"
	"tasklet/cmd/taskctl/internal/text"
)

// Group is the JSON of `taskctl describe` for a group or a pod.
type Group struct {
	// Exactly one of Group and Pod is set. Name is a pod's, if the kubelet made it.
	Group   string        `json:"group,omitempty"`
	Pod     string        `json:"pod,omitempty"`
	Name    string        `json:"name,omitempty"`
	Summary string        `json:"summary"`
	Tasks   []Description `json:"tasks"`
}

// FetchGroup describes each member, as selector.Members has found them.
func FetchGroup(ctx context.Context, c *client.Client, members []*pb.Task) Group {
	g := Group{Group: members[0].GetGroup(), Pod: members[0].GetPod()}
	if g.Pod != "" {
		g.Name = selector.PodName(members[0].GetSpec().GetLabels())
	}
	for _, member := range members {
		// A listing has no timelines. It will have to do for a member that has just been removed.
		if got, err := c.GetTask(ctx, &pb.GetTaskRequest{Task: client.Ref(member)}); err == nil {
			member = got.GetTask()
		}
		g.Tasks = append(g.Tasks, Fetch(ctx, c, member))
	}
	g.Summary = g.summarize()
	return g
}

func (g Group) summarize() string {
	subject := fmt.Sprintf("The group %s has %s", g.Group, text.Count(len(g.Tasks), "task"))
	if g.Name != "" {
		subject = fmt.Sprintf("The pod %s (%s) has %s", g.Name, g.Pod, text.Count(len(g.Tasks), "container"))
	} else if g.Pod != "" {
		subject = fmt.Sprintf("The pod %s has %s", g.Pod, text.Count(len(g.Tasks), "container"))
	}
	var ended, failed []Description
	for _, task := range g.Tasks {
		if !task.FinishedAt.IsZero() {
			ended = append(ended, task)
		}
		if !task.FinishedAt.IsZero() && task.State != pb.TaskState_TASK_FINISHED.String() {
			failed = append(failed, task)
		}
	}
	summary := fmt.Sprintf("%s: %d live, %d ended.", subject, len(g.Tasks)-len(ended), len(ended))
	if g.Group == "" || len(failed) == 0 {
		return summary
	}
	first := slices.MinFunc(failed, func(a, b Description) int { return a.FinishedAt.Compare(b.FinishedAt) })
	return fmt.Sprintf("%s The first that did not finish was %s, and that ends a group.", summary, first.ID)
}

// Rows has a table of the members, and then each one's own description.
func (g Group) Rows() [][]string {
	rows := [][]string{{g.Summary}, nil, {"ID", "NAME", "STATE", "HEALTH", "RESULT"}}
	for _, task := range g.Tasks {
		rows = append(rows, []string{task.ID, task.Name, task.State, task.Health(), task.Result()})
	}
	for _, task := range g.Tasks {
		rows = append(rows, nil, []string{"--- " + task.ID}, nil)
		rows = append(rows, task.Rows()...)
	}
	return rows
}
