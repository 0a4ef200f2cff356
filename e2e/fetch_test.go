//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	pb "tasklet/api/tasklet/v1"
)

func fetching(uris ...*pb.Uri) option {
	return func(r *pb.LaunchTaskRequest) { r.Spec.Uris = uris }
}

func unawaited(r *pb.LaunchTaskRequest) { r.NoWait = true }

// beginFetch returns before the task has started.
func (n node) beginFetch(id, script string, uris ...*pb.Uri) *pb.Task {
	n.t.Helper()
	return n.launch(id, script, fetching(uris...), unawaited)
}

// fileServer sends the first half of its file, and the rest once finish is closed.
type fileServer struct {
	URL            string
	finish         chan struct{}
	requests, open atomic.Int32
}

func serveFile(t *testing.T, content []byte) *fileServer {
	s := &fileServer{finish: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.open.Add(1)
		defer s.open.Add(-1)
		_, _ = w.Write(content[:len(content)/2])
		w.(http.Flusher).Flush()
		s.requests.Add(1)
		select {
		case <-s.finish:
			_, _ = w.Write(content[len(content)/2:])
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s.URL = server.URL
	return s
}

// appArchive has app/run, which prints "ran".
func appArchive(t *testing.T) []byte {
	pack := exec.Command("sh", "-c", "mkdir app && echo 'echo ran' >app/run && chmod 755 app/run && tar -cz app")
	pack.Dir = t.TempDir()
	archive, err := pack.Output()
	require.NoError(t, err)
	return archive
}

func requireLaunchFailed(t *testing.T, end *pb.Status, text string) {
	t.Helper()
	require.Equal(t, failed, end.GetState())
	require.Equal(t, pb.Reason_REASON_CONTAINER_LAUNCH_FAILED, end.GetReason())
	require.Contains(t, end.GetMessage(), text)
}

// Downloads had no stall timeout.
func TestMESOS8620(t *testing.T) {
	t.Run("a stalled fetch fails", func(t *testing.T) {
		n, web := newNode(t, "--fetch-stall-timeout", "2s"), serveFile(t, nil)
		address := strings.Replace(web.URL, "//", "//me:hunter2@", 1) + "/file?token=hunter2"
		end := n.wait(n.beginFetch("stalled", "true", &pb.Uri{Value: address}))
		requireLaunchFailed(t, end, "stalled")
		n.until("the connection is closed", func() bool { return web.requests.Load() == 1 && web.open.Load() == 0 })
		require.NotContains(t, end.GetMessage()+n.Log(), "hunter2")
	})
	t.Run("a kill ends a fetch", func(t *testing.T) {
		n, web := newNode(t, "--fetch-stall-timeout", "1h"), serveFile(t, nil)
		for i, cache := range []bool{false, true} {
			task := n.beginFetch(fmt.Sprint("killed", i), "echo ran", &pb.Uri{Value: web.URL + "/file", Cache: cache})
			n.until("the fetch is under way", func() bool { return web.open.Load() == 1 })
			require.Equal(t, finished, n.wait(n.launch(fmt.Sprint("other", i), "true")).GetState())
			n.kill(task, nil)
			require.Equal(t, killed, n.wait(task).GetState())
			require.Empty(t, printed(task))
			n.until("the connection is closed", func() bool { return web.open.Load() == 0 })
		}
	})
}

func TestAFetchOutlivesTheDaemon(t *testing.T) {
	n, web := newNode(t), serveFile(t, appArchive(t))
	early := filepath.Join(n.Dir, "early.tgz")
	require.NoError(t, os.WriteFile(early, appArchive(t), 0o644))
	var tasks []*pb.Task
	for i, cache := range []bool{false, true} {
		tasks = append(tasks, n.beginFetch(fmt.Sprint("a", i), "app/run; ls",
			&pb.Uri{Value: early, Cache: true}, &pb.Uri{Value: web.URL + "/app.tgz", Cache: cache}))
	}
	n.until("both fetches are under way", func() bool { return web.requests.Load() == 2 })
	n.Restart()
	close(web.finish)
	for i, want := range []string{"ran\napp\napp.tgz\nstderr\nstdout\n", "ran\napp\nstderr\nstdout\n"} {
		require.Equal(t, finished, n.wait(tasks[i]).GetState())
		require.Equal(t, want, printed(tasks[i]))
	}
	unfinished, err := filepath.Glob(filepath.Join(n.DataDir, "fetched", "*.partial"))
	require.NoError(t, err)
	require.Empty(t, unfinished)
}

func TestARunningTaskIsNotFetchedForAgain(t *testing.T) {
	n, web := newNode(t), serveFile(t, []byte("fetched"))
	close(web.finish)
	task := n.launch("a", "echo changed >file; echo ready; "+gate+"cat file", fetching(&pb.Uri{Value: web.URL + "/file"}))
	n.awaitOutput(task, "ready")
	n.Restart()
	n.open(task)
	n.wait(task)
	require.Equal(t, "ready\nchanged\n", printed(task))
	require.EqualValues(t, 1, web.requests.Load())
}

func TestTheFetchCacheIsSharedAndOutlivesTheDaemon(t *testing.T) {
	n, web := newNode(t), serveFile(t, appArchive(t))
	uri := &pb.Uri{Value: web.URL + "/app.tar.gz", Cache: true}
	tasks := []*pb.Task{n.beginFetch("a", "app/run", uri), n.beginFetch("b", "app/run", uri)}
	n.until("both are fetching", func() bool {
		return n.get(tasks[0]).GetStage() == pb.LaunchStage_LAUNCH_STAGE_FETCH && n.get(tasks[1]).GetStage() == pb.LaunchStage_LAUNCH_STAGE_FETCH
	})
	close(web.finish)
	for _, task := range tasks {
		n.wait(task)
	}
	n.Restart()
	for _, task := range append(tasks, n.beginFetch("c", "app/run", uri)) {
		require.Equal(t, finished, n.wait(task).GetState())
		require.Equal(t, "ran\n", printed(task))
	}
	require.EqualValues(t, 1, web.requests.Load())
}

func TestAFetchHasTheUsersRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run a task as another user")
	}
	n := newNode(t)
	path := filepath.Join(n.Dir, "app.tgz")
	require.NoError(t, os.WriteFile(path, appArchive(t), 0o644))
	run := func(id, user string, cache bool) *pb.Task {
		task := n.launch(id, "stat -c %U app app/run", fetching(&pb.Uri{Value: path, Cache: cache}), runAs(user))
		n.wait(task)
		return task
	}
	require.Equal(t, "nobody\nnobody\n", printed(run("allowed", "nobody", true)))
	require.NoError(t, os.Chmod(path, 0o600))
	require.Equal(t, "root\nroot\n", printed(run("owner", "root", true)))
	for i, cache := range []bool{false, true} {
		task := run(fmt.Sprint("refused", i), "nobody", cache)
		requireLaunchFailed(t, n.wait(task), "permission denied")
		require.NoDirExists(t, filepath.Join(task.GetSandbox(), "app"))
	}
}

func TestBadURIs(t *testing.T) {
	n, web := newNode(t, "--fetch-max-size", "1Mi"), serveFile(t, make([]byte, 1<<20+1))
	close(web.finish)
	_, err := n.try(request("refused", "true", fetching(&pb.Uri{Value: web.URL + "/file", OutputFile: "../file"})))
	requireCode(t, err, codes.InvalidArgument, "inside the sandbox")
	require.Zero(t, web.requests.Load())
	requireLaunchFailed(t, n.wait(n.beginFetch("large", "true", &pb.Uri{Value: web.URL + "/file"})), "--fetch-max-size")
}

// Another task of the same user must not be able to change what root is working on.
func TestASandboxIsItsUsersOnlyOnceItIsFilled(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run a task as another user")
	}
	n, web := newNode(t), serveFile(t, []byte("text"))
	nobody := runAs("nobody")
	task := n.launch("a", "touch own && cat file", nobody, fetching(&pb.Uri{Value: web.URL + "/file"}), unawaited)
	n.until("the fetch is under way", func() bool { return web.requests.Load() == 1 })
	other := n.launch("other", "touch "+task.GetSandbox()+"/planted", nobody)
	require.Equal(t, failed, n.wait(other).GetState())
	close(web.finish)
	require.Equal(t, finished, n.wait(task).GetState())
	require.Equal(t, "text", printed(task))
}

func TestFetchKeepsToTheDiskLimit(t *testing.T) {
	n := newNode(t)
	pack := exec.Command("sh", "-c", "head -c 40000000 /dev/zero >zeros && tar -cz zeros")
	pack.Dir = t.TempDir()
	archive, err := pack.Output()
	require.NoError(t, err)
	web := serveFile(t, archive)
	close(web.finish)
	for i, cache := range []bool{false, true} {
		task := n.launch(fmt.Sprint("bomb", i), "true", asking("disk:1"), fetching(&pb.Uri{Value: web.URL + "/zeros.tgz", Cache: cache}), unawaited)
		end := n.wait(task)
		require.Equal(t, failed, end.GetState())
		require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_DISK, end.GetReason())
		require.EqualValues(t, 1<<20, end.GetOutOfDisk().GetLimitBytes())
		require.Greater(t, end.GetOutOfDisk().GetUsedBytes(), uint64(1<<20))
		require.Less(t, end.GetOutOfDisk().GetUsedBytes(), uint64(2<<20))
		require.Contains(t, end.GetMessage(), "over the limit of 1MiB")
		n.until("nothing is left", func() bool {
			left, err := os.ReadDir(filepath.Join(n.DataDir, "sandboxes"))
			return err == nil && len(left) == 0
		})
		n.Restart()
		require.Equal(t, end.GetMessage(), n.get(task).GetStatus().GetMessage())
	}
	fits := n.launch("fits", "test -s zeros", asking("disk:40"), fetching(&pb.Uri{Value: web.URL + "/zeros.tgz"}))
	require.Equal(t, finished, n.wait(fits).GetState())
}

func TestTwoURIsOfOneNameAreRefused(t *testing.T) {
	n, web := newNode(t), serveFile(t, []byte("text"))
	close(web.finish)
	first, second := &pb.Uri{Value: web.URL + "/get?id=1"}, &pb.Uri{Value: web.URL + "/get?id=2"}
	_, err := n.try(request("a", "true", fetching(first, second)))
	requireCode(t, err, codes.InvalidArgument, "output_file")
	require.Zero(t, web.requests.Load())
	second.OutputFile = "other"
	require.Equal(t, finished, n.wait(n.launch("a", "cat get other", fetching(first, second))).GetState())
}

func TestAURIsCredentialsAreNeitherShownNorStored(t *testing.T) {
	n, web := newNode(t, "--log-level", "debug"), serveFile(t, []byte("text"))
	close(web.finish)
	address := strings.Replace(web.URL, "//", "//me:hunter2@", 1) + "/file?token=hunter2"
	task := n.launch("a", "ls", fetching(&pb.Uri{Value: address}))
	require.Equal(t, finished, n.wait(task).GetState())
	var results []string
	n.until("the result is stored", func() bool {
		results, _ = filepath.Glob(filepath.Join(n.DataDir, "history/*/*/result.json"))
		return len(results) == 1
	})
	stored, err := os.ReadFile(results[0])
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprint(task, n.get(task), n.list(true), printed(task), n.Log(), string(stored)), "hunter2")

	_, err = n.try(request("copy", "true", fetching(task.GetSpec().GetUris()...)))
	requireCode(t, err, codes.InvalidArgument, "put them back")
}
