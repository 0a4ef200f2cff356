package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/taskfile"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/server/model"
)

func (a *app) applyCommand() *cobra.Command {
	var files []string
	run := applier{app: a, changes: []change{}}
	command := &cobra.Command{
		Use: "apply [--dry-run] -f FILE", Short: "Start or replace tasks until the node matches a file",
		Long: "Start the file's tasks that are not live, and replace those that differ. Other tasks are left alone.\n" +
			"Each must be healthy before the next is touched. A replacement that fails is rolled back, and ends the command.",
		Example: "  taskctl apply --dry-run -f stack.yaml\n  taskctl apply -f stack.yaml",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 || len(files) == 0 {
				return errors.New("usage: " + command.UseLine())
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			launches, err := taskfile.ReadAll(files...)
			if err != nil {
				return err
			}
			for _, launch := range launches {
				if err = run.apply(command.Context(), launch); err != nil {
					break
				}
			}
			if a.format.isData() {
				return errors.Join(err, show(a.format, run.changes, nil))
			}
			return err
		},
	}
	command.Flags().StringArrayVarP(&files, "file", "f", nil, "a task file, which may have several documents, or - for standard input; may be repeated")
	command.Flags().BoolVar(&run.dryRun, "dry-run", false, "show what would change, and change nothing")
	completeFlag(command, "file", cobra.FixedCompletions([]string{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt))
	return command
}

// applier is one run of apply. It only asks and watches: the node carries a replacement
// through to its verdict by itself, so taskctl may be interrupted at any moment.
type applier struct {
	*app
	dryRun  bool
	changes []change
}

// change is the JSON of what apply does for one task.
type change struct {
	ID          string                `json:"id"`
	Action      applyAction           `json:"action"`
	Differences []taskfile.Difference `json:"differences,omitempty"`
}

type applyAction string

const (
	actionNone    applyAction = "none"
	actionStart   applyAction = "start"
	actionReplace applyAction = "replace"
)

// say prints a line about a task, unless the output is data.
func (r *applier) say(id, what string) {
	if !r.format.isData() {
		fmt.Fprintln(os.Stdout, text.Printable(id+": "+what))
	}
}

// apply launches a task or a group of which nothing is live, and otherwise compares task by task.
func (r *applier) apply(ctx context.Context, launch taskfile.Launch) error {
	specs := launch.Tasks()
	tasks := make([]*pb.Task, len(specs))
	for i, spec := range specs {
		var err error
		if tasks[i], err = r.settled(ctx, spec.GetId()); err != nil {
			return err
		}
	}
	isLive := func(task *pb.Task) bool { return task != nil && task.GetFinishTime() == nil }
	live := slices.IndexFunc(tasks, isLive)
	if live < 0 {
		return r.start(ctx, launch)
	}
	for i, task := range tasks {
		if task == nil || task.GetGroup() != tasks[live].GetGroup() {
			return fmt.Errorf("the task %q is not in one group with the live task %q, and a live group cannot change; kill its tasks first",
				specs[i].GetId(), specs[live].GetId())
		}
	}
	var shared *pb.TaskGroup
	if launch.Group != nil {
		shared = proto.CloneOf(launch.Group)
		shared.Tasks = nil
	}
	for i, task := range tasks {
		switch {
		case isLive(task):
			if err := r.replace(ctx, &pb.ReplaceTaskRequest{FrameworkId: r.framework, Spec: specs[i], Group: shared}); err != nil {
				return err
			}
		case len(taskfile.Compare(task.GetSpec(), specs[i])) > 0:
			return fmt.Errorf("the task %q has ended, and cannot run again while its group is live; kill the group's tasks first", specs[i].GetId())
		default:
			r.changes = append(r.changes, change{ID: specs[i].GetId(), Action: actionNone})
			r.say(specs[i].GetId(), "unchanged; it has done its part in its group")
		}
	}
	return nil
}

// settled gives the task of that ID, or nil. If it is being killed, it first waits to see whether it ends or restarts.
func (r *applier) settled(ctx context.Context, id string) (*pb.Task, error) {
	got, err := r.client.GetTask(ctx, &pb.GetTaskRequest{Task: &pb.TaskRef{FrameworkId: r.framework, TaskId: id}})
	if code := status.Code(err); code == codes.NotFound || code == codes.DataLoss {
		return nil, nil
	}
	isSettled := func(task *pb.Task) bool { return task.GetStatus().GetState() != pb.TaskState_TASK_KILLING }
	if err != nil || isSettled(got.GetTask()) {
		return got.GetTask(), err
	}
	return r.pollTask(ctx, got.GetTask(), isSettled)
}

func (r *applier) start(ctx context.Context, launch taskfile.Launch) error {
	for _, spec := range launch.Tasks() {
		r.changes = append(r.changes, change{ID: spec.GetId(), Action: actionStart})
		if r.dryRun {
			r.say(spec.GetId(), "would be started")
		} else if err := r.pullFirst(ctx, spec.GetContainer()); err != nil {
			return err
		}
	}
	if r.dryRun {
		return nil
	}
	tasks, err := r.launch(ctx, launch, false)
	if err != nil {
		return fmt.Errorf("cannot start %q: %s", launch.Tasks()[0].GetId(), r.explain(err))
	}
	for _, task := range tasks {
		explainDelay(task.GetSpec())
		state, err := r.awaitReady(ctx, task, 0)
		if err != nil {
			return err
		}
		r.say(task.GetSpec().GetId(), "started; it "+state)
	}
	return nil
}

func (r *applier) replace(ctx context.Context, req *pb.ReplaceTaskRequest) error {
	id := req.GetSpec().GetId()
	call := func(dryRun bool) (*pb.ReplaceTaskResponse, error) {
		req.DryRun = dryRun
		got, err := r.client.ReplaceTask(ctx, req)
		if err != nil {
			return nil, fmt.Errorf("cannot replace %q: %s", id, r.explain(err))
		}
		return got, nil
	}
	got, err := call(true)
	if err != nil {
		return err
	}
	if !got.GetChanged() {
		r.changes = append(r.changes, change{ID: id, Action: actionNone})
		if got.GetTask().GetOnTrial() && !r.dryRun { // An earlier apply was interrupted.
			return r.awaitVerdict(ctx, got)
		}
		r.say(id, "unchanged")
		return nil
	}
	r.announce(change{ID: id, Action: actionReplace, Differences: taskfile.Compare(got.GetTask().GetSpec(), req.GetSpec())})
	if r.dryRun {
		return nil
	}
	// The old task goes on serving during the pull, and is not stopped for an image that cannot be had.
	if err := r.pullFirst(ctx, req.GetSpec().GetContainer()); err != nil {
		return err
	}
	if got, err = call(false); err != nil {
		return err
	}
	explainDelay(req.GetSpec())
	return r.awaitVerdict(ctx, got)
}

// explainDelay says why apply is about to be silent, if the user has not chosen that wait.
func explainDelay(spec *pb.TaskSpec) {
	if health := spec.GetHealthCheck(); health != nil && health.GetCheck().GetDelay() == nil {
		fmt.Fprintf(os.Stderr, "taskctl: the health check of %q begins after %v; give it a `delay` to change that\n", spec.GetId(), model.ScheduleOf(health.GetCheck()).Delay)
	}
}

func (r *applier) announce(c change) {
	r.changes = append(r.changes, c)
	if r.dryRun {
		r.say(c.ID, "would be replaced")
	} else {
		r.say(c.ID, "replacing")
	}
	for _, d := range c.Differences {
		r.say("  "+d.Key, cmp.Or(string(d.Old), "(none)")+" -> "+cmp.Or(string(d.New), "(none)"))
	}
	if len(c.Differences) == 0 {
		r.say("  hidden", "the value of a secret, or the credentials in a URL")
	}
}

// awaitVerdict returns once a replacement is kept, or with an error once the old spec runs again.
func (r *applier) awaitVerdict(ctx context.Context, replaced *pb.ReplaceTaskResponse) error {
	id := replaced.GetTask().GetSpec().GetId()
	task, err := r.pollTask(ctx, replaced.GetTask(), func(task *pb.Task) bool {
		return task.GetRevision() != replaced.GetRevision() || !task.GetOnTrial() || task.GetQueue() != nil
	})
	if err != nil {
		return err
	}
	state, err := r.awaitReady(ctx, task, task.GetRestarts())
	switch {
	case task.GetRevision() == replaced.GetRevision():
		if err == nil {
			r.say(id, "replaced; it "+state)
		}
		return err
	case task.GetOnTrial():
		return fmt.Errorf("%s was given yet another spec meanwhile", text.Printable(id))
	case err != nil:
		state = "has failed too: " + r.explain(err)
	}
	return errors.New(text.Printable(fmt.Sprintf("%s was rolled back, since the new spec failed: %s. With the earlier spec it %s. `taskctl logs --previous` has the output",
		id, lastAttempt(task).GetStatus().GetMessage(), state)))
}

// awaitReady waits until the attempt that has had so many restarts is healthy or, without a
// health check, has started. A task that is queued or has finished needs no wait.
func (r *applier) awaitReady(ctx context.Context, task *pb.Task, restarts uint32) (state string, err error) {
	health := task.GetSpec().GetHealthCheck()
	neverKills := health != nil && health.ConsecutiveFailures != nil && health.GetConsecutiveFailures() == 0
	task, err = r.pollTask(ctx, task, func(task *pb.Task) bool {
		status := task.GetStatus()
		hasVerdict := status.GetHealthy() || status.Healthy != nil && neverKills
		return task.GetQueue() != nil || task.GetRestarts() > restarts || hasVerdict || health == nil && task.GetStartTime() != nil
	})
	id := text.Printable(task.GetSpec().GetId())
	switch status := task.GetStatus(); {
	case err != nil:
		return "", err
	case status.GetState() == pb.TaskState_TASK_FINISHED:
		return "has finished", nil
	case task.GetFinishTime() != nil:
		return "", errors.New(describeEnd(task))
	case task.GetRestarts() > restarts:
		return "", fmt.Errorf("%s has ended at once, and is being restarted: %s; `taskctl logs --previous` has its output", id, text.Printable(lastAttempt(task).GetStatus().GetMessage()))
	case task.GetQueue() != nil:
		return "is " + status.GetMessage(), nil
	case health == nil:
		return "is running", nil
	case status.GetHealthy():
		return "is healthy", nil
	default:
		return "", fmt.Errorf("%s runs, but is unhealthy; `taskctl describe` says why", id)
	}
}
