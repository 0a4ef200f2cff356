package agent

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/collector"
	"tasklet/server/model"
)

type idleRuntime struct{ runtime.Runtime }

func (idleRuntime) Start(context.Context, runtime.ID, runtime.Launch) error { return nil }

func TestASandboxThatIsBorrowedDuringACollectionStays(t *testing.T) {
	a := &Agent{rt: idleRuntime{}, config: Config{DataDir: t.TempDir()}}
	oldSandbox := func() string {
		path := filepath.Join(a.sandboxes(), string(runtime.NewID()))
		require.NoError(t, os.MkdirAll(path, 0o700))
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
		return path
	}
	mounted, fetched, unused := oldSandbox(), oldSandbox(), oldSandbox()
	lent, _, _ := a.wanted()

	late := &task{owner: newFramework(model.Default())}
	late.Spec = &pb.TaskSpec{
		Container: &pb.Container{Volumes: []*pb.Volume{{HostPath: mounted}}},
		Uris:      []*pb.Uri{{Value: filepath.Join(fetched, "stdout")}},
	}
	require.NoError(t, a.start(t.Context(), late))

	_, err := collector.Sandboxes(t.Context(), a.sandboxes(), time.Now().Add(-time.Hour), func(id runtime.ID) bool { return lent[id] }, os.RemoveAll)
	require.NoError(t, err)
	require.DirExists(t, mounted)
	require.DirExists(t, fetched)
	require.NoDirExists(t, unused)
}
