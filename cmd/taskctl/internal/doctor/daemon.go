package doctor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/internal/version"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/runtime/hostreport"
)

const (
	daemonTimeout = 10 * time.Second
	// slowStage is longer than an ordinary pull or fetch.
	slowStage = 5 * time.Minute
)

// checkDaemon returns no node if the daemon does not answer.
func checkDaemon(ctx context.Context, options Options) (*pb.Node, []hostreport.Finding) {
	c := hostreport.Check{Name: "daemon"}
	node, tasks, err := connect(ctx, options)
	if status.Code(err) == codes.DeadlineExceeded {
		c.Fail(fmt.Sprintf("%s takes connections, but gave no answer in %v", options.Endpoint, daemonTimeout),
			"read taskletd's log (`journalctl -u tasklet`), and restart it; the tasks go on")
		return nil, c.Findings
	} else if err != nil {
		cause, remedy, found := strings.Cut(options.Explain(options.Endpoint, err), "; ")
		if !found {
			remedy = "read taskletd's log"
		}
		c.Fail(cause, remedy)
		return nil, c.Findings
	}
	c.OK("version %s answers at %s, with %s", node.GetVersion(), options.Endpoint, text.Count(len(tasks), "live task"))
	if node.GetVersion() != version.Version {
		c.Warn("taskctl is version "+version.Version, "install one release, and restart taskletd; the tasks go on")
	}
	if node.GetDrain() != nil {
		c.Warn("the node refuses launches: it is "+view.OfNode(node).State(), "run `taskctl reactivate` once it is drained")
	}
	return node, append(c.Findings, checkTasks(tasks)...)
}

func checkTasks(tasks []*pb.Task) []hostreport.Finding {
	c := hostreport.Check{Name: "tasks"}
	for _, problem := range []struct {
		what string
		has  func(view.Task) bool
	}{
		{"unhealthy", func(t view.Task) bool { return t.Health() == "unhealthy" }},
		{"with a damaged record", func(t view.Task) bool { return t.Damage != "" }},
		{"in one stage of its launch for over " + slowStage.String(), func(t view.Task) bool {
			return t.Stage != "" && t.Queue == nil && time.Since(t.StageAt) > slowStage
		}},
		{"waiting to be restarted", func(t view.Task) bool { return !t.RestartAt.IsZero() }},
	} {
		var found []view.Task
		for _, task := range tasks {
			if t := view.OfTask(task); problem.has(t) {
				found = append(found, t)
			}
		}
		if len(found) > 0 {
			c.Warn(fmt.Sprintf("%s %s, such as %q of the framework %q", text.Count(len(found), "task"), problem.what, found[0].ID, found[0].Framework),
				"`taskctl describe` says more of each")
		}
	}
	return c.Findings
}
