//go:build linux

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/hack/bench/figures"
	"tasklet/runtime/logs"
)

// logAgainstPipe times a script as a task, until its log is whole; and in turn with that, piped through cat to a file.
func (n *node) logAgainstPipe(script string, wantBytes int64) (ours, peer samples) {
	const repeats = 5
	requireWhole := func(path string) {
		info, err := os.Stat(path)
		require.NoError(n.b, err)
		require.Equal(n.b, wantBytes, info.Size())
		require.NoError(n.b, os.Truncate(path, 0))
	}
	for range repeats {
		n.launched++
		var task *pb.Task
		ours.Time(func() {
			got, err := n.LaunchTask(n.Ctx, &pb.LaunchTaskRequest{Spec: &pb.TaskSpec{Id: fmt.Sprint("writer-", n.launched), Command: &pb.Command{Shell: script}}})
			require.NoError(n.b, err)
			task = got.GetTask()
			_, err = n.WaitTask(n.Ctx, &pb.WaitTaskRequest{Task: client.Ref(task)})
			require.NoError(n.b, err)
		})
		requireWhole(filepath.Join(logs.Folder(task.GetSandbox()), "stdout"))

		file := filepath.Join(n.Dir, "peer")
		peer.Time(func() { require.NoError(n.b, exec.Command("/bin/sh", "-c", "("+script+") | cat >"+file).Run()) })
		requireWhole(file)
	}
	return ours, peer
}

func BenchmarkOutput(b *testing.B) {
	const bulkBytes, lines, lineBytes = 1_000_000_000, 200_000, 100
	n := newNode(b)
	empty := n.pssKiB()
	line := strings.Repeat("x", lineBytes-1)
	s := section("A task's output: tasklet's time over that of a pipe through `cat` to a file")

	ours, peer := n.logAgainstPipe(fmt.Sprintf("dd if=/dev/zero bs=100000 count=%d status=none", bulkBytes/100_000), bulkBytes)
	s.times("1 GB, in writes of 100 kB", ours, peer, 0)
	s.print(figures.Row{What: "The same, as a rate", Value: bulkBytes / 1e3 / ours.Millis(50), Unit: "MB/s", AtLeast: 500})

	ours, peer = n.logAgainstPipe(fmt.Sprintf("i=0; while [ $i -lt %d ]; do echo %s; i=$((i+1)); done", lines, line), lines*lineBytes)
	s.times("200,000 lines of 100 bytes, in a write each", ours, peer, 0)

	const idleTasks = 2000
	for i := range idleTasks {
		spec := &pb.TaskSpec{Id: fmt.Sprint("idle-", i), Command: &pb.Command{Shell: "echo ready; echo warning >&2; exec sleep 3600"}}
		_, err := n.LaunchTask(n.Ctx, &pb.LaunchTaskRequest{Spec: spec})
		require.NoError(b, err)
	}
	s.print(figures.Row{What: "PSS for each of 2,000 tasks that have printed and are idle", Value: (n.pssKiB() - empty) / idleTasks, Unit: "KiB", AtMost: 32})
}
