//go:build linux

package containers

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/runtime"
)

func TestAFootprintReachesBeyondTheLongestPath(t *testing.T) {
	containers := &Manager{DataDir: t.TempDir()}
	upper := overlay.Upper(filepath.Join(containers.scratch("unit"), rootName))
	require.NoError(t, os.MkdirAll(upper, 0o700))
	root, err := os.OpenRoot(upper)
	require.NoError(t, err)
	defer root.Close()
	const levels = 30
	deep, content := strings.Repeat(strings.Repeat("d", 200)+"/", levels), make([]byte, 1<<20)
	rand.Read(content)
	require.NoError(t, root.MkdirAll(deep, 0o700))
	require.NoError(t, root.WriteFile(deep+"file", content, 0o600))

	usage, err := containers.Footprint(t.Context(), "unit")
	require.NoError(t, err)
	require.GreaterOrEqual(t, usage.Bytes, uint64(len(content)))
	require.EqualValues(t, 1+levels+1, usage.Inodes)
}

func TestASharedPodIsNotClosedForAFailedRead(t *testing.T) {
	containers := &Manager{RunDir: t.TempDir(), DataDir: t.TempDir()}
	group := runtime.Group{ID: runtime.NewID(), Pod: runtime.Pod{Namespaces: runtime.Namespaces{HostNetwork: true, HostIPC: true}}}
	unreadable := filepath.Join(containers.Pod(group.ID).Dir, openFile)
	require.NoError(t, os.MkdirAll(unreadable, 0o700))
	_, err := containers.OpenShared(t.Context(), group)
	require.Error(t, err)
	require.DirExists(t, unreadable)
}
