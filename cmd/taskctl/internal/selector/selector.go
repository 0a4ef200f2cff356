// Package selector finds the tasks that a user of taskctl means: by an ID, by the start of one, by a
// name, or by filters. It only gets and lists tasks.
package selector

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
)

// searchTimeout keeps a long history from delaying the error for a mistyped ID.
const searchTimeout = 10 * time.Second

// Prefixes says which IDs a prefix may stand for.
type Prefixes int

const (
	// AnyID is for a command that only shows a task.
	AnyID Prefixes = iota
	// RandomID is for one that acts on it: `kill web` must never kill web-2.
	RandomID
)

// IsRandom recognises the IDs that taskctl and CRI make.
func IsRandom(id string) bool { return len(id) >= 12 && strings.Trim(id, "0123456789abcdef") == "" }

// InFramework reports whether a task's whole ID names it, given the value of --framework.
// A random ID is the same in no two frameworks, and needs none.
func InFramework(task *pb.Task, framework string) bool {
	return task.GetFrameworkId() == cmp.Or(framework, model.DefaultFramework) || framework == "" && IsRandom(task.GetSpec().GetId())
}

// Task finds the task with an ID, or else the only live task that has that name or
// whose ID begins so, or else the only ended one.
func Task(ctx context.Context, c *client.Client, framework, id string, prefixes Prefixes) (*pb.Task, error) {
	got, missing := c.GetTask(ctx, &pb.GetTaskRequest{Task: &pb.TaskRef{FrameworkId: framework, TaskId: id}})
	if status.Code(missing) != codes.NotFound {
		return got.GetTask(), missing
	}
	var tasks []*pb.Task
	for _, includeEnded := range []bool{false, true} {
		bounded, cancel := context.WithTimeout(ctx, searchTimeout)
		var err error
		tasks, err = c.Tasks(bounded, "", includeEnded)
		cancel()
		if status.Code(err) == codes.DeadlineExceeded {
			return nil, fmt.Errorf("%s; give the whole ID, since listing the tasks takes too long", status.Convert(missing).Message())
		} else if err != nil {
			return nil, err
		}
		var matches []*pb.Task
		for _, task := range tasks {
			if whole := task.GetSpec().GetId(); strings.HasPrefix(whole, id) && InFramework(task, framework) && (prefixes == AnyID || IsRandom(whole)) {
				matches = append(matches, task)
			}
		}
		named := slices.DeleteFunc(slices.Clone(tasks), func(task *pb.Task) bool {
			return task.GetSpec().GetName() != id || task.GetFrameworkId() != cmp.Or(framework, model.DefaultFramework)
		})
		if len(named) > 1 {
			return nil, fmt.Errorf("%q is the name of %d tasks (%s); give the ID", id, len(named), listIDs(named))
		} else if len(named) == 1 {
			matches = named
		}
		// A prefix does not win over the same text as the whole of another's ID.
		if len(matches) == 0 || slices.ContainsFunc(tasks, func(task *pb.Task) bool { return task.GetSpec().GetId() == id && !InFramework(task, framework) }) {
			continue
		} else if len(matches) > 1 {
			return nil, fmt.Errorf("%q begins the IDs of %d tasks (%s); give more of it", id, len(matches), listIDs(matches))
		}
		got, err := c.GetTask(ctx, &pb.GetTaskRequest{Task: client.Ref(matches[0])})
		return got.GetTask(), err
	}
	return nil, fmt.Errorf("%s; %s", status.Convert(missing).Message(), suggest(tasks, framework, id))
}

// suggest says what to try when no task has an ID.
func suggest(tasks []*pb.Task, framework, id string) string {
	var near []*pb.Task
	for _, task := range tasks {
		whole := task.GetSpec().GetId()
		if whole == id {
			return fmt.Sprintf("the framework %q has a task with that ID; name the framework with --framework", task.GetFrameworkId())
		} else if InFramework(task, framework) && (strings.HasPrefix(whole, id) || levenshtein.ComputeDistance(strings.ToLower(whole), strings.ToLower(id)) <= min(len(id)/3, 2)) {
			near = append(near, task)
		}
	}
	if len(near) > 0 {
		return "did you mean " + listIDs(near) + "?"
	}
	return "`taskctl ps -a` lists the tasks"
}

func listIDs(tasks []*pb.Task) string {
	const most = 4
	ids := make([]string, len(tasks))
	for i, task := range tasks {
		ids[i] = task.GetSpec().GetId()
	}
	slices.Sort(ids)
	if len(ids) > most {
		ids = append(ids[:most], "...")
	}
	return strings.Join(ids, ", ")
}
