//go:build linux

package e2e

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/platform_linux/kernel/cgroup"
)

func TestTheSocketIsPrivateAndHasHealthAndReflection(t *testing.T) {
	n := newNode(t)
	info, err := os.Stat(n.Socket)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())

	health, err := healthpb.NewHealthClient(n.Conn).Check(n.Ctx, &healthpb.HealthCheckRequest{Service: "tasklet.v1.TaskService"})
	require.NoError(t, err)
	require.Equal(t, healthpb.HealthCheckResponse_SERVING, health.GetStatus())

	stream, err := reflectionpb.NewServerReflectionClient(n.Conn).ServerReflectionInfo(n.Ctx)
	require.NoError(t, err)
	require.NoError(t, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	services, err := stream.Recv()
	require.NoError(t, err)
	require.Contains(t, services.String(), "tasklet.v1.TaskService")
}

func TestATaskGetsItsOwnEnvironmentAndNothingOfTheDaemons(t *testing.T) {
	n := newNode(t)
	run := func(argv ...string) (*pb.Task, string) {
		task := n.launch("a task", "", func(r *pb.LaunchTaskRequest) {
			r.Spec.Command = &pb.Command{Argv: argv, Environment: []*pb.EnvironmentVariable{
				{Name: "HOME", Value: "/a b"}, {Name: "MESOS_ALLOCATION_ROLE", Value: "forged"},
			}}
		})
		require.Equal(t, finished, n.wait(task).GetState())
		return task, n.logs(task)
	}
	task, env := run("env")
	require.ElementsMatch(t, []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/a b",
		"MESOS_SANDBOX=" + task.GetSandbox(), "MESOS_DIRECTORY=" + task.GetSandbox(), "MESOS_FRAMEWORK_ID=default",
		"MESOS_EXECUTOR_ID=a task", "MESOS_SLAVE_ID=" + n.info().GetId(), "MESOS_CHECKPOINT=0", "MESOS_ALLOCATION_ROLE=*",
	}, strings.Split(strings.TrimSpace(env), "\n"))
	_, descriptors := run("ls", "/proc/self/fd")
	require.Equal(t, "0\n1\n2\n3\n", descriptors) // 3 is ls's own
	_, signals := run("grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status")
	require.Equal(t, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n", signals)
	task, dir := run("pwd")
	require.Equal(t, task.GetSandbox()+"\n", dir)
}

func TestATaskRunsAsItsUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	n := newNode(t)
	_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "f", User: "nobody"}})
	require.NoError(t, err)
	const script = `echo $(id -u) $(id -G) $(stat -c '%u %a' "$MESOS_SANDBOX"); touch mine && grep CapEff /proc/self/status; ls ../../history 2>&-`
	for user, want := range map[string]string{"": "65534 65534 65534 750", "1234:5678": "1234 5678 1234 750", "4321": "4321 65534 4321 750"} {
		task := n.launch("as"+user, script, in("f"), runAs(user))
		require.Equal(t, failed, n.wait(task).GetState())
		require.Equal(t, want+"\nCapEff:\t0000000000000000\n", n.logs(task))
	}
}

func TestLogsDoNotFollowALinkOutOfTheSandbox(t *testing.T) {
	n := newNode(t)
	for id, script := range map[string]string{"link": "ln -sf /etc/passwd stdout", "fifo": "rm stdout; mkfifo stdout"} {
		task := n.launch(id, script+"; echo own")
		n.wait(task)
		require.Equal(t, "own\n", n.logs(task))
	}
}

func readLimits(t *testing.T, group cgroup.Group) string {
	files := []string{group.Memory + "/memory.limit_in_bytes", group.CPU + "/cpu.shares", group.CPU + "/cpu.cfs_quota_us", group.CPU + "/cpu.cfs_period_us"}
	if group.Unified {
		files = []string{group.Memory + "/memory.max", group.CPU + "/cpu.weight", group.CPU + "/cpu.max"}
	}
	var values []string
	for _, file := range append(files, group.Pids+"/pids.max") {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		values = append(values, strings.TrimSpace(string(text)))
	}
	return strings.Join(values, " ")
}

func withLimits(limits *pb.Limits) option {
	return func(r *pb.LaunchTaskRequest) { r.Spec.Limits = limits }
}

func TestRequestsAndLimitsReachTheCgroup(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", "cat /proc/self/cgroup /proc/self/oom_score_adj; "+forever,
		asking("cpus:0.5;mem:32"), withLimits(&pb.Limits{Cpus: new(1.5), Mem: new(64.0), Processes: 10}))
	want := "67108864 512 150000 100000 10"
	if n.Workloads.Unified {
		want = "67108864 50 150000 100000 10"
	}
	require.Equal(t, want, readLimits(t, n.group(task)))
	require.Greater(t, n.printedPID(task), 900, "the OOM score of a task that may pass its request")
	require.Contains(t, printed(task), ":"+task.GetWorkload())
	stats, err := n.GetTaskStats(n.Ctx, &pb.GetTaskStatsRequest{Task: client.Ref(task)})
	require.NoError(t, err)
	require.Positive(t, stats.GetStats().GetMemoryBytes())

	unlimited := n.launch("b", hog, asking("mem:1"), withLimits(&pb.Limits{Mem: new(math.Inf(1))}))
	require.Equal(t, finished, n.wait(unlimited).GetState())
}

// Many start at once, since a launcher is most likely to want another thread when its own must wait for a CPU.
func TestALimitOfOneProcessLeavesRoomToStart(t *testing.T) {
	n := newCgroupNode(t)
	tasks := make([]*pb.Task, 96)
	var launching errgroup.Group
	launching.SetLimit(8)
	for i := range tasks {
		launching.Go(func() (err error) {
			tasks[i], err = n.try(request(fmt.Sprint(i), "echo alone", withLimits(&pb.Limits{Processes: 1})))
			return err
		})
	}
	require.NoError(t, launching.Wait())
	for _, task := range tasks {
		require.Equal(t, finished, n.wait(task).GetState())
	}
}

func TestAnOOMSaysWhoseLimitItWas(t *testing.T) {
	n := newCgroupNode(t)
	if n.Driver == "systemd" {
		t.Skip("the enclosing slice's limit is systemd's to write")
	}
	task := n.launch("a", gate+hog, asking("mem:1000"))
	parent := n.Workloads.Group
	if parent.Unified {
		require.NoError(t, cgroup.Write(parent.Memory, "memory.max", "48M"))
	} else {
		require.NoError(t, cgroup.Write(parent.Memory, "memory.limit_in_bytes", "48M"))
	}
	_ = cgroup.Write(parent.Memory, "memory.swap.max", "0")
	_ = cgroup.Write(parent.Memory, "memory.memsw.limit_in_bytes", "48M")
	n.open(task)
	end := n.wait(task)
	require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY, end.GetReason())
	require.False(t, end.GetOutOfMemory().GetOwnLimit())
	require.Contains(t, end.GetMessage(), "enclosing cgroup")
}

func TestAKillOutrunsAForkLoop(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", stubborn+"for i in $(seq 2000); do (setsid sleep 3600 &); done; "+forever)
	n.until("it has many processes", func() bool {
		pids, _ := n.group(task).Procs()
		return len(pids) > 50
	})
	n.kill(task, graceOf(0))
	n.wait(task)
	n.awaitClean()
}

func TestBadLaunchesAreRefusedAndLeaveNothing(t *testing.T) {
	n := newNode(t, "--resources", "cpus:1;mem:100;ports:[10-20];lanes:{x,y}", "--attributes", "rack:a")
	scalar := func(name string, value float64) option {
		return func(r *pb.LaunchTaskRequest) {
			r.Spec.Resources = []*pb.Resource{{Name: name, Value: &pb.Resource_Scalar{Scalar: value}}}
		}
	}
	for _, c := range []struct {
		req  *pb.LaunchTaskRequest
		code codes.Code
		text string
	}{
		{&pb.LaunchTaskRequest{}, codes.InvalidArgument, "ID is empty"},
		{request("../up", "true"), codes.InvalidArgument, "invalid task ID"},
		{request(strings.Repeat("x", 256), "true"), codes.InvalidArgument, "256 bytes"},
		{request("a", ""), codes.InvalidArgument, "no command"},
		{request("a", "echo \x00"), codes.InvalidArgument, "NUL"},
		{request("a", strings.Repeat("x", 1<<20)), codes.InvalidArgument, "over the limit"},
		{request("a", "true", scalar("cpus", -1)), codes.InvalidArgument, "negative"},
		{request("a", "true", scalar("mem", math.NaN())), codes.InvalidArgument, "NaN"},
		{request("a", "true", scalar("mem", math.Inf(1))), codes.InvalidArgument, "over the limit"},
		{request("a", "true", withGrace(-time.Second)), codes.InvalidArgument, "negative"},
		{request("a", "true", asking("mem:2"), withLimits(&pb.Limits{Mem: new(1.0)})), codes.InvalidArgument, "below the request"},
		{request("a", "true", func(r *pb.LaunchTaskRequest) { r.Spec.Role = "web" }), codes.InvalidArgument, "role"},
		{request("a", "true", in("stranger")), codes.NotFound, "register it"},
		{request("a", "true", asking("cpus:1.001")), codes.ResourceExhausted, "cpus 1.001, but 1 of 1 is free; ask for less, since the task would not fit"},
		{request("a", "true", asking("ports:[20-21]")), codes.ResourceExhausted, "free; ask for ports that the node has"},
		{request("a", "true", asking("lanes:{z}")), codes.ResourceExhausted, "lanes {z}"},
		{request("a", "true", asking("fpgas:1")), codes.ResourceExhausted, "fpgas"},
		{request("a", "true", func(r *pb.LaunchTaskRequest) { r.Spec.RequiredAttributes = map[string]string{"rack": "b"} }), codes.FailedPrecondition, "rack:b"},
		{request("a", "true", func(r *pb.LaunchTaskRequest) { r.Token = client.NewToken(-time.Second) }), codes.FailedPrecondition, "expired"},
		{request("a", "true", func(r *pb.LaunchTaskRequest) { r.Token = client.NewToken(time.Hour) }), codes.InvalidArgument, "within"},
	} {
		_, err := n.try(c.req)
		requireCode(t, err, c.code, c.text)
	}
	require.Empty(t, n.list(true))

	crlf := filepath.Join(n.Dir, "crlf.sh")
	require.NoError(t, os.WriteFile(crlf, []byte("#!/bin/sh\r\necho hi\r\n"), 0o755))
	for text, command := range map[string]*pb.Command{
		`"nope" was not found`:              {Argv: []string{"nope"}},
		"no such file":                      {Argv: []string{"/no/such"}},
		"give it as --image":                {Argv: []string{"redis:7"}},
		"copy the program there with --uri": {Argv: []string{"./job"}},
		"not executable; run chmod +x":      {Argv: []string{"/etc/passwd"}},
		"CRLF":                              {Argv: []string{crlf}},
		"128 KiB":                           {Argv: []string{"true", strings.Repeat("x", 200_000)}},
		"file name too long":                {Argv: []string{"/" + strings.Repeat("é", 100_000)}},
		`unknown user "ghost"`:              {Shell: "true", User: "ghost"},
	} {
		end := n.launch("a", "", asking("cpus:1"), func(r *pb.LaunchTaskRequest) { r.Spec.Command = command }).GetStatus()
		require.Equal(t, failed, end.GetState(), text)
		require.Equal(t, pb.Reason_REASON_CONTAINER_LAUNCH_FAILED, end.GetReason())
		require.Contains(t, end.GetMessage(), text)
	}
	n.awaitClean()
	n.until("no sandbox is left", func() bool {
		sandboxes, _ := os.ReadDir(n.DataDir + "/sandboxes")
		return len(sandboxes) == 0
	})
}

func TestAdmissionIsExact(t *testing.T) {
	n := newNode(t, "--resources", "cpus:0.3;ports:[10-12];lanes:{x,y}", "--attributes", "rack:a;level:3")
	first := n.launch("a", forever, asking("cpus:0.1;ports:[11];lanes:{x}"))
	n.launch("b", forever, asking("cpus:0.2;ports:[10,12];lanes:{y}"),
		func(r *pb.LaunchTaskRequest) {
			r.Spec.RequiredAttributes = map[string]string{"rack": "a", "level": "3.0"}
		})
	for _, more := range []string{"cpus:0.001", "ports:[11]", "lanes:{x}"} {
		_, err := n.try(request("c", forever, asking(more)))
		requireCode(t, err, codes.ResourceExhausted, "no room")
	}
	n.kill(first, nil)
	n.wait(first)
	n.launch("c", forever, asking("cpus:0.1;ports:[11];lanes:{x}"))
}

func TestATokenLaunchesOnce(t *testing.T) {
	n := newNode(t)
	req := request("a", "true")
	req.Token = client.NewToken(5 * time.Minute)
	first, err := n.try(req)
	require.NoError(t, err)
	n.wait(first)
	second := n.launch("a", forever)
	n.Restart()
	repeated, err := n.try(req)
	require.NoError(t, err)
	require.Equal(t, first.GetIncarnation(), repeated.GetIncarnation())
	require.Equal(t, second.GetIncarnation(), n.list(true)["a"].GetIncarnation())
	n.kill(first, graceOf(0))
	require.Equal(t, running, n.state(second))

	req.Spec.Command.Shell = "false"
	_, err = n.try(req)
	requireCode(t, err, codes.InvalidArgument, "another spec")
	_, err = n.try(request("a", "true"))
	requireCode(t, err, codes.AlreadyExists, "still running")
}

func TestListingIsPaged(t *testing.T) {
	n := newNode(t)
	n.register("f")
	var want []string
	for i := range 9 {
		want = append(want, fmt.Sprint("t", i))
		if task := n.launch(want[i], []string{"true", forever}[i%2]); i%2 == 0 {
			n.wait(task)
		}
	}
	n.launch("other", forever, in("f"))
	var got []string
	for req := (&pb.ListTasksRequest{FrameworkId: "default", IncludeEnded: true, PageSize: 2}); ; {
		page, err := n.ListTasks(n.Ctx, req)
		require.NoError(t, err)
		require.LessOrEqual(t, len(page.GetTasks()), 2)
		for _, task := range page.GetTasks() {
			got = append(got, task.GetSpec().GetId())
		}
		if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
			break
		}
	}
	require.ElementsMatch(t, want, got)
	require.Len(t, n.list(false), 5)
	_, err := n.ListTasks(n.Ctx, &pb.ListTasksRequest{PageToken: "../x"})
	requireCode(t, err, codes.InvalidArgument, "page token")
}
