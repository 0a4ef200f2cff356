package datadisk

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/server/model"
)

// lateTask knows one task, which no listing of live tasks had.
type lateTask struct {
	Tasks
	task Task
}

func (l *lateTask) Get(runtime.ID) (Task, bool)      { return l.task, true }
func (*lateTask) Live(func(*model.Task) bool) []Task { return nil }
func (*lateTask) UsesSandbox(runtime.ID) bool        { return false }

type boundlessDisk struct{ disk.OS }

func (boundlessDisk) Space(string) (disk.Space, error) { return disk.Space{}, nil }
func (boundlessDisk) RemoveOnce(dir string) error      { return os.RemoveAll(dir) }

func TestASandboxThatIsBorrowedDuringACollectionStays(t *testing.T) {
	dir := t.TempDir()
	late := &lateTask{}
	m := Open(t.Context(), Config{DataDir: dir, SandboxDir: filepath.Join(dir, "sandboxes"), Disk: disk.Disk{OS: boundlessDisk{}}}, late)
	oldSandbox := func() string {
		path := filepath.Join(m.config.SandboxDir, string(runtime.NewID()))
		require.NoError(t, os.MkdirAll(path, 0o700))
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
		return path
	}
	mounted, fetched, unused := oldSandbox(), oldSandbox(), oldSandbox()
	underWay := m.gc.collectable()

	late.task.Spec = &pb.TaskSpec{
		Container: &pb.Container{Volumes: []*pb.Volume{{HostPath: mounted}}},
		Uris:      []*pb.Uri{{Value: filepath.Join(fetched, "stdout")}},
	}
	m.BeforeStart(t.Context(), late.task.Unit, &runtime.Launch{})

	_, err := underWay.Expire(t.Context(), time.Now().Add(-time.Hour))
	require.NoError(t, err)
	require.DirExists(t, mounted)
	require.DirExists(t, fetched)
	require.NoDirExists(t, unused)
}
