package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/servertest"
)

func volume(name, path string) string {
	return fmt.Sprintf(`spec {volumes {name: %q path: %q}}`, name, path)
}

func (n node) volume(name string) *pb.NamedVolume {
	n.t.Helper()
	got, err := n.Volumes.GetVolume(n.Ctx, &pb.GetVolumeRequest{Name: name})
	n.done(err)
	return got.GetVolume()
}

func (n node) removeVolume(name string) error {
	_, err := n.Volumes.RemoveVolume(n.Ctx, &pb.RemoveVolumeRequest{Name: name})
	return err
}

func TestAVolumeStaysUntilItIsRemoved(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		task := n.launch("db", "write files/row; sleep", volume("db", "files"))
		row := filepath.Join(n.volume("db").GetPath(), "row")
		require.FileExists(t, row)
		n.Restart()
		require.Equal(t, "db", n.volume("db").GetUsedBy()[0].GetTaskId())
		requireCode(t, codes.FailedPrecondition, n.removeVolume("db"))

		n.exit(task, 0)
		n.Kill()
		n.Host.Reboot()
		n.Start()
		require.Empty(t, n.volume("db").GetUsedBy())
		next := n.launch("db", "sleep", volume("db", "deep/down"))
		require.FileExists(t, filepath.Join(next.GetSandbox(), "deep/down/row"))

		n.exit(next, 0)
		n.done(n.removeVolume("db"))
		require.NoFileExists(t, row)
		requireCode(t, codes.NotFound, n.removeVolume("db"))
	})
}

func TestARemovalThatWasCutShortIsFinished(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.launch("db", "write files/row", volume("db", "files"))
		folder := filepath.Dir(n.volume("db").GetPath())
		trash := filepath.Join(filepath.Dir(folder), "trash-1")
		n.Kill()
		require.NoError(t, os.Rename(folder, trash))
		n.Start()
		require.NoDirExists(t, trash)
	})
}

func TestAVolumeCountsAgainstTheDiskLimit(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		const disk = `spec {resources {name: "disk" scalar: 1}}`
		writer := n.launch("writer", "sleep", disk, volume("db", "files"))
		other := n.launch("other", "sleep", disk, volume("small", "files"))
		require.NoError(t, os.WriteFile(filepath.Join(n.volume("db").GetPath(), "big"), make([]byte, 2<<20), 0o644))
		pass(servertest.DiskInterval)
		status := n.is(failed, writer)
		require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_DISK, status.GetReason())
		require.Contains(t, status.GetMessage(), "named volumes")
		n.is(running, other)
		require.Less(t, n.volume("small").GetSizeBytes(), uint64(1<<20))
		require.Greater(t, n.volume("db").GetSizeBytes(), uint64(2<<20))
	})
}

func TestTasksThatShareAVolumeShareADynamicUser(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		first := n.launch("first", "sleep", volume("a", "a"))
		n.Restart()
		require.Equal(t, first.GetUser(), n.launch("second", "sleep", volume("a", "a")).GetUser())
		require.NotEqual(t, first.GetUser(), n.launch("third", "sleep", volume("b", "b")).GetUser())
		n.refuses(codes.FailedPrecondition, request("both", "sleep", volume("a", "a"), volume("b", "b")))
		n.is(running, n.launch("both", "sleep", volume("a", "a"), volume("b", "b"), `spec {command {user: "root"}}`))
	})
}

func TestBadVolumesAreRefused(t *testing.T) {
	onNode(t, func(_ *testing.T, n node) {
		for _, parts := range [][]string{
			{volume("../up", "a")}, {volume("", "a")}, {volume("a", "")}, {volume("a", ".")}, {volume("a", "../out")}, {volume("a", "/data")},
			{volume("a", "stdout")}, {volume("a", "stderr.old/x")}, {volume("a", "x"), volume("b", "./x")}, {volume("a", "x"), volume("b", "x/y")},
		} {
			n.refuses(codes.InvalidArgument, request("bad", "sleep", parts...))
		}
	})
}
