//go:build linux

package e2e

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

// limitedNode has a policy, in which only admin has an entry.
type limitedNode struct {
	node
	pki     pki
	address string
}

func newLimitedNode(t *testing.T) limitedNode {
	testbed.NeedCgroups(t)
	n, own, address := newRemoteNode(t, "--policy", testbed.PolicyFile(t, "[clients.admin]\nunlimited = true\n"))
	n.ok("certs", string(own), "--client", "ci,default,cri")
	return limitedNode{n, own, address}
}

func (n limitedNode) folderOf(name string) string {
	return filepath.Join(string(n.pki), "clients", name)
}

func (n limitedNode) dial(name string) *grpc.ClientConn {
	return dialRemote(n.t, n.address, credentials.NewTLS(tlsOf(n.t, n.folderOf(name))))
}

// as has the arguments for taskctl.
func (n limitedNode) as(name string, args ...string) []string {
	return append([]string{"--endpoint", "tcp://" + n.address, "--tls-dir", n.folderOf(name)}, args...)
}

// requestsFor has a request for each method of the Task API that acts on a framework or its task "job".
func requestsFor(framework string) map[string]proto.Message {
	job := &pb.TaskRef{FrameworkId: framework, TaskId: "job"}
	spec := request("new", "true").GetSpec()
	return map[string]proto.Message{
		"RegisterFramework":   &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: framework}, ReuseId: true},
		"UpdateFramework":     &pb.UpdateFrameworkRequest{Spec: &pb.FrameworkSpec{Id: framework}},
		"TeardownFramework":   &pb.TeardownFrameworkRequest{FrameworkId: framework},
		"LaunchTask":          &pb.LaunchTaskRequest{FrameworkId: framework, Spec: spec},
		"LaunchTaskGroup":     &pb.LaunchTaskGroupRequest{FrameworkId: framework, Group: &pb.TaskGroup{Tasks: []*pb.TaskSpec{spec}}},
		"KillTask":            &pb.KillTaskRequest{Task: job},
		"SignalTask":          &pb.SignalTaskRequest{Task: job, Signal: "KILL"},
		"UpdateTaskResources": &pb.UpdateTaskResourcesRequest{Task: job},
		"GetTask":             &pb.GetTaskRequest{Task: job},
		"WaitTask":            &pb.WaitTaskRequest{Task: job},
		"GetTaskStats":        &pb.GetTaskStatsRequest{Task: job},
		"ReadLogs":            &pb.ReadLogsRequest{Task: job},
		"ExecTask":            &pb.ExecTaskRequest{Event: &pb.ExecTaskRequest_Start{Start: &pb.ExecStart{Task: job, Command: spec.GetCommand()}}},
		"AttachTask":          &pb.AttachTaskRequest{Event: &pb.AttachTaskRequest_Start{Start: &pb.AttachStart{Task: job}}},
		"CreateSession":       &pb.CreateSessionRequest{Kind: &pb.CreateSessionRequest_Input{Input: job}},
		"JoinSession":         &pb.JoinSessionRequest{Event: &pb.JoinSessionRequest_Start{Start: &pb.JoinStart{Task: job}}},
		"CopyFromTask":        &pb.CopyFromTaskRequest{Task: job, Path: "."},
		"CopyToTask":          &pb.CopyToTaskRequest{Event: &pb.CopyToTaskRequest_Start{Start: &pb.CopyToStart{Task: job, Path: "."}}},
		"EndSession":          &pb.EndSessionRequest{Task: job},
		"Subscribe":           &pb.SubscribeRequest{FrameworkId: framework},
		"Acknowledge":         &pb.AcknowledgeRequest{FrameworkId: framework, TaskId: "job", Uuid: make([]byte, 16)},
		"Reconcile":           &pb.ReconcileRequest{FrameworkId: framework},
		"ListTasks":           &pb.ListTasksRequest{FrameworkId: framework},
		"ListTaskStats":       &pb.ListTaskStatsRequest{FrameworkId: framework},
	}
}

func TestALimitedClientCannotTouchWhatIsNotItsOwn(t *testing.T) {
	n := newLimitedNode(t)
	n.register("ci2")
	n.register("gone")
	_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "ci:taken", Principal: "mesos:alice"}})
	require.NoError(t, err)
	jobs := []*pb.Task{n.launch("job", forever), n.launch("job", forever, in("ci2")), n.launch("job", forever, in("ci:taken"))}
	n.launch("job", "echo private", in("gone"))
	require.NoError(t, n.teardown("gone"))

	for name, frameworks := range map[string][]string{"ci": {"default", "cri", "ci2", "ci:taken", "gone"}, "default": {"default"}, "cri": {"cri"}} {
		conn := n.dial(name)
		for _, framework := range frameworks {
			for method, request := range requestsFor(framework) {
				err := n.send(conn, "/tasklet.v1.TaskService/"+method, request)
				require.Equal(t, codes.PermissionDenied, status.Code(err), "%s of %s by %s: %v", method, framework, name, err)
			}
		}
	}

	// Every other method is refused whole, unless it is one of these.
	conn := n.dial("ci")
	open := map[string]bool{"GetNode": true, "ListFrameworks": true, "ListImages": true, "PullImage": true, "CheckLogin": true}
	for _, service := range []grpc.ServiceDesc{pb.TaskService_ServiceDesc, pb.ImageService_ServiceDesc} {
		var methods []string
		for _, method := range service.Methods {
			methods = append(methods, method.MethodName)
		}
		for _, stream := range service.Streams {
			methods = append(methods, stream.StreamName)
		}
		for _, method := range methods {
			if requestsFor("")[method] == nil {
				err := n.send(conn, "/"+service.ServiceName+"/"+method, []byte{})
				require.Equal(t, !open[method], status.Code(err) == codes.PermissionDenied, "%s: %v", method, err)
			}
		}
	}

	ci := pb.NewTaskServiceClient(conn)
	_, err = ci.LaunchTask(n.Ctx, request("a", "true"))
	requireCode(t, err, codes.PermissionDenied, `the framework "default"; register one whose ID is "ci"`)
	pull, err := pb.NewImageServiceClient(conn).PullImage(n.Ctx, &pb.PullImageRequest{Name: "Not a name", IfAbsent: true, FrameworkId: "default"})
	require.NoError(t, err)
	_, err = pull.Recv()
	requireCode(t, err, codes.PermissionDenied, `the framework "default"`)
	tasks, err := ci.ListTasks(n.Ctx, &pb.ListTasksRequest{IncludeEnded: true})
	require.NoError(t, err)
	require.Empty(t, tasks.GetTasks())
	stats, err := ci.ListTaskStats(n.Ctx, &pb.ListTaskStatsRequest{})
	require.NoError(t, err)
	require.Empty(t, stats.GetEntries())
	frameworks, err := ci.ListFrameworks(n.Ctx, &pb.ListFrameworksRequest{})
	require.NoError(t, err)
	require.Empty(t, frameworks.GetFrameworks())
	info, err := ci.GetNode(n.Ctx, &pb.GetNodeRequest{})
	require.NoError(t, err)
	require.Empty(t, info.GetNode().GetSettings())
	require.NotEmpty(t, n.info().GetSettings())
	_, err = healthpb.NewHealthClient(conn).Check(n.Ctx, &healthpb.HealthCheckRequest{})
	require.NoError(t, err)
	for _, job := range jobs {
		require.Equal(t, running, n.state(job))
	}
}

func TestALimitedClientRunsItsOwnFrameworks(t *testing.T) {
	n := newLimitedNode(t)
	require.Equal(t, "0\n", n.ok(n.as("admin", "run", "--user", "root", "--", "id", "-u")...))
	ci := func(args ...string) []string {
		return n.as("ci", append([]string{"--framework", "ci:web"}, args...)...)
	}
	n.ok(n.as("ci", "framework", "add", "ci:web")...)
	require.Equal(t, "nobody\n", n.ok(ci("run", "--user", "nobody", "--", "id", "-un")...))
	require.Contains(t, n.taskctl(ci("run", "--user", "root", "--", "true")...).stderr, `add it to users under [clients."ci"]`)

	n.ok(ci("run", "-d", "--id", "job", "--", "sleep", "3600")...)
	n.Restart()
	n.address = remoteAddress(n.node)
	require.NotEqual(t, "0\n", n.ok(ci("exec", "job", "--", "id", "-u")...))
	file := filepath.Join(n.Dir, "file")
	require.NoError(t, os.WriteFile(file, []byte("its text"), 0o644))
	n.ok(ci("cp", file, "job:copy")...)
	require.Contains(t, n.ok(ci("cp", "job:copy", "-")...), "its text")
	require.Contains(t, n.taskctl(ci("cp", "job:"+file, "-")...).stderr, "outside the sandbox")
	require.Contains(t, n.ok(n.as("ci", "ps")...), "job")
	n.ok(ci("kill", "job")...)

	conn := n.dial("ci")
	for want, spec := range map[string]*pb.FrameworkSpec{
		`run as "daemon"`:             {Id: "ci", User: "daemon"},
		`the principal "mesos:alice"`: {Id: "ci", Principal: "mesos:alice"},
	} {
		requireCode(t, n.send(conn, pb.TaskService_RegisterFramework_FullMethodName, &pb.RegisterFrameworkRequest{Spec: spec}), codes.PermissionDenied, want)
	}

	// The operator's task has more power than the framework's owner.
	privileged := client.Ref(n.launch("privileged", forever, in("ci:web"), runAs("root")))
	require.Contains(t, n.taskctl(ci("exec", "privileged", "--", "true")...).stderr, "not launched within its limits")
	require.Contains(t, n.taskctl(ci("cp", "privileged:.", "-")...).stderr, "not launched within its limits")
	require.Contains(t, n.taskctl(ci("cp", file, "privileged:.")...).stderr, "not launched within its limits")
	require.Equal(t, io.EOF, n.send(conn, pb.TaskService_GetTaskStats_FullMethodName, &pb.GetTaskStatsRequest{Task: privileged}))
	n.ok(n.as("ci", "framework", "teardown", "ci:web")...)
	require.NotContains(t, n.frameworks(), "ci:web")
}
