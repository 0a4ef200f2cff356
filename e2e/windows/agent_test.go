//go:build windows

package windows

import (
	"archive/zip"
	"bytes"
	"crypto/rand"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

func often(check *pb.Check) *pb.Check {
	check.Delay, check.Interval, check.Timeout = durationpb.New(0), durationpb.New(time.Second), durationpb.New(patience)
	return check
}

func portOf(server *httptest.Server) uint32 {
	return uint32(server.Listener.Addr().(*net.TCPAddr).Port)
}

func TestChecksAndDeadlinesThroughARestart(t *testing.T) {
	n := newNode(t).start()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	var tasks []*pb.Task
	for id, check := range map[string]*pb.Check{
		"command": {Probe: &pb.Check_Command{Command: &pb.Command{Shell: "if exist sick exit 1"}}},
		"http":    {Probe: &pb.Check_Http{Http: &pb.HttpProbe{Port: portOf(server)}}},
		"tcp":     {Probe: &pb.Check_Tcp{Tcp: &pb.TcpProbe{Port: portOf(server)}}},
	} {
		spec := puppet(id, "sleep")
		spec.HealthCheck = &pb.HealthCheck{Check: often(check), GracePeriod: durationpb.New(0), ConsecutiveFailures: new(uint32(2))}
		tasks = append(tasks, n.launch("", spec))
	}
	for _, task := range tasks {
		eventually(t, "it is healthy", func() bool { return n.get(task).GetStatus().GetHealthy() })
	}
	spec := puppet("late", "sleep")
	spec.MaxCompletionTime = durationpb.New(time.Second)
	late := n.launch("", spec)
	n.killDaemon()
	server.Close()
	for _, task := range tasks {
		proceed(t, task, "sick")
	}
	n.start()
	for _, task := range tasks {
		end := n.wait(task)
		require.Equal(t, pb.TaskState_TASK_KILLED, end.GetState())
		require.Equal(t, new(false), end.Healthy)
	}
	require.Equal(t, pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED, n.wait(late).GetReason())
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: "/" + filepath.ToSlash(path)}).String()
}

func TestFetchingThroughARestart(t *testing.T) {
	n := newNode(t).start()
	var archive bytes.Buffer
	packer := zip.NewWriter(&archive)
	entry, err := packer.Create("dir/packed")
	require.NoError(t, err)
	_, _ = entry.Write([]byte("packed "))
	require.NoError(t, packer.Close())
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > 1 {
			_, _ = w.Write(archive.Bytes())
			return
		}
		_, _ = w.Write(archive.Bytes()[:20])
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	defer n.killDaemon()
	local := n.dir + `\a local.txt`
	require.NoError(t, os.WriteFile(local, []byte("local "), 0o644))
	spec := puppet("fetches", `show dir\packed`, "show a local.txt", `show to\copy`)
	spec.Uris = []*pb.Uri{
		{Value: local}, {Value: fileURL(local), OutputFile: "to/copy"},
		{Value: server.URL + "/files.zip", Cache: true},
	}
	launched, err := n.LaunchTask(n.ctx, &pb.LaunchTaskRequest{Spec: spec, NoWait: true})
	require.NoError(t, err)
	task := launched.GetTask()
	eventually(t, "the download is under way", func() bool { return requests.Load() == 1 })
	require.Equal(t, pb.LaunchStage_LAUNCH_STAGE_FETCH, n.get(task).GetStage())
	n.killDaemon()
	n.start()
	require.Equal(t, pb.TaskState_TASK_FINISHED, n.wait(task).GetState(), n.wait(task).GetMessage())
	require.Equal(t, "packed local local ", output(task))

	spec.Id = "cached"
	require.Equal(t, pb.TaskState_TASK_FINISHED, n.wait(n.launch("", spec)).GetState())
	require.EqualValues(t, 2, requests.Load())
	spec.Id, spec.Uris = "missing", []*pb.Uri{{Value: n.dir + `\absent`}}
	require.Contains(t, n.wait(n.launch("", spec)).GetMessage(), "absent")
}

func (n *node) launchGroup(group *pb.TaskGroup) []*pb.Task {
	launched, err := n.LaunchTaskGroup(n.ctx, &pb.LaunchTaskGroupRequest{Group: group})
	require.NoError(n.t, err)
	return launched.GetTasks()
}

func TestGroupsAndADrainThroughARestart(t *testing.T) {
	n := newNode(t).start()
	networked := n.launchGroup(&pb.TaskGroup{Tasks: []*pb.TaskSpec{puppet("networked", "sleep")}, Network: pb.Network_NETWORK_CNI})
	require.Contains(t, n.wait(networked[0]).GetMessage(), "use the host's network")
	members := n.launchGroup(&pb.TaskGroup{Tasks: []*pb.TaskSpec{puppet("fails", "await go", "exit 1"), puppet("follows", "sleep")}, Volumes: []*pb.SharedVolume{{Name: "shared"}}})
	spec := puppet("stubborn", "trap -1", "say ready", "sleep")
	spec.KillPolicy = &pb.KillPolicy{GracePeriod: durationpb.New(time.Hour)}
	stubborn := n.launch("", spec)
	n.killDaemon()
	n.release(members[0])
	n.start()
	require.Equal(t, pb.TaskState_TASK_FAILED, n.wait(members[0]).GetState())
	require.Equal(t, pb.TaskState_TASK_KILLED, n.wait(members[1]).GetState())

	awaitText(t, stdout(stubborn), "ready")
	_, err := n.DrainNode(n.ctx, &pb.DrainNodeRequest{MaxGracePeriod: durationpb.New(time.Second)})
	require.NoError(t, err)
	n.killDaemon()
	n.start()
	require.Equal(t, pb.Reason_REASON_AGENT_DRAINING, n.wait(stubborn).GetReason())
	_, err = n.LaunchTask(n.ctx, &pb.LaunchTaskRequest{Spec: puppet("refused")})
	require.ErrorContains(t, err, "drain")
	_, err = n.ReactivateNode(n.ctx, &pb.ReactivateNodeRequest{})
	require.NoError(t, err)
	require.Equal(t, pb.TaskState_TASK_FINISHED, n.wait(n.launch("", puppet("admitted"))).GetState())
}

func TestUpdatesDiskLimitsAndCollectionThroughARestart(t *testing.T) {
	n := newNode(t)
	n.flags = append(n.flags, "--disk-interval", "100ms")
	n.start()
	spec := asking(puppet("grows", "await go", "count 400000", "sleep"), "disk", 1)
	spec.Limits = &pb.Limits{Disk: new(1000.0)}
	grows, stays := n.launch("", spec), n.launch("", puppet("stays", "sleep"))
	_, err := n.UpdateTaskResources(n.ctx, &pb.UpdateTaskResourcesRequest{
		Task: client.Ref(grows), Resources: asking(&pb.TaskSpec{}, "mem", 200).GetResources(), Limits: &pb.Limits{Disk: new(1.0)},
	})
	require.NoError(t, err)
	n.killDaemon()
	n.start()
	require.EqualValues(t, 200<<20, n.stats(grows).GetMemoryLimitBytes())
	proceed(t, grows, "go")
	require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_DISK, n.wait(grows).GetReason())

	require.NoError(t, os.WriteFile(grows.GetSandbox()+`\read-only`, nil, 0o444))
	reader, err := os.Open(stdout(grows))
	require.NoError(t, err)
	// A task that has yet to fetch from a sandbox keeps it, however its path is spelt.
	lender := n.launch("", puppet("lender"))
	n.wait(lender)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	defer n.killDaemon()
	spec = puppet("borrower")
	spec.Uris = []*pb.Uri{{Value: server.URL + "/slow"}, {Value: fileURL(strings.ToUpper(stdout(lender))), OutputFile: "borrowed"}}
	_, err = n.LaunchTask(n.ctx, &pb.LaunchTaskRequest{Spec: spec, NoWait: true})
	require.NoError(t, err)
	n.killDaemon()
	n.flags = append(n.flags, "--gc-delay", "1ms", "--gc-interval", "100ms")
	n.start()
	awaitText(t, n.dir+`\taskletd.log`, "cannot remove an old sandbox")
	require.NoError(t, reader.Close())
	eventually(t, "the sandbox goes once its reader has", func() bool { return !exists(grows.GetSandbox()) })
	require.FileExists(t, stdout(stays))
	require.FileExists(t, stdout(lender))
}

func withSecret(spec *pb.TaskSpec) (secret string) {
	if secret = rand.Text(); spec.Command == nil {
		spec.Command = &pb.Command{}
	}
	spec.Command.Environment = []*pb.EnvironmentVariable{{Name: "TOKEN", Value: secret, Secret: true}}
	return secret
}

// requireUnwritten looks at every file, for UTF-16 too.
func requireUnwritten(t *testing.T, dir, secret string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		require.False(t, strings.Contains(strings.ReplaceAll(contents(path), "\x00", ""), secret), "the secret is in %s", path)
		return nil
	}))
}

func TestASecretIsInNoFileOrCommandLine(t *testing.T) {
	n := newNode(t)
	n.flags = append(n.flags, "--log-level", "debug")
	n.start()
	spec, broken := puppet("keeps", "sleep"), &pb.TaskSpec{Id: "broken"}
	secret := withSecret(spec)
	spec.Stdin, broken.Command = true, &pb.Command{Argv: []string{"absent"}, Environment: spec.GetCommand().GetEnvironment()}
	task := n.launch("", spec)
	require.NotContains(t, n.wait(n.launch("", broken)).GetMessage(), secret)
	n.killDaemon()
	n.start()
	var seen strings.Builder
	_, err := n.Exec(n.ctx, &pb.ExecStart{Task: client.Ref(task), Command: &pb.Command{Shell: "echo %TOKEN%"}}, client.Streams{Stdout: &seen, Stderr: &seen})
	require.NoError(t, err)
	require.Equal(t, secret+"\r\n", seen.String())
	for _, pid := range []int{int(task.GetPid()), n.supervisorPID(t, task), n.keeperPID(t)} {
		line := commandLine(t, pid)
		require.Contains(t, line, ".exe")
		require.NotContains(t, line, secret)
	}
	require.NotContains(t, n.get(task).String(), secret)
	n.kill(task)
	requireUnwritten(t, n.dir, secret)
}

func TestAQueuedTaskWaitsThroughARestartAndRunsAgainByItsPolicy(t *testing.T) {
	n := newNode(t).start()
	node, err := n.GetNode(t.Context(), &pb.GetNodeRequest{})
	require.NoError(t, err)
	allCPUs := slices.DeleteFunc(node.GetNode().GetTotal(), func(r *pb.Resource) bool { return r.GetName() != "cpus" })
	spec := puppet("holder", "sleep")
	spec.Resources = allCPUs
	holder := n.launch("", spec)

	spec = puppet("queued", "exit 3")
	spec.Resources = allCPUs
	spec.RestartPolicy = &pb.RestartPolicy{Mode: pb.RestartMode_RESTART_MODE_ON_FAILURE, MaxRetries: 2}
	queued, err := n.LaunchTask(t.Context(), &pb.LaunchTaskRequest{Spec: spec, Queue: true})
	require.NoError(t, err)
	n.killDaemon()
	n.start()
	require.Equal(t, pb.LaunchStage_LAUNCH_STAGE_QUEUE, n.get(queued.GetTask()).GetStage())
	n.kill(holder)
	require.EqualValues(t, 3, n.wait(queued.GetTask()).GetExitCode())
	require.EqualValues(t, 2, n.get(queued.GetTask()).GetRestarts())
}
