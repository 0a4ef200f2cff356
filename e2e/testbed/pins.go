//go:build linux

package testbed

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/kernel/pins"
	"tasklet/runtime"
)

// PinsMount is the file in the run folder on which the keeper has mounted its pins, or empty.
func (in Instance) PinsMount() string {
	paths, _ := filepath.Glob(filepath.Join(in.RunDir, "keeper-*.pins"))
	if len(paths) == 0 {
		return ""
	}
	return paths[0]
}

// Pins names the units whose exit statuses are pinned. A keeper must be running.
func (in Instance) Pins(tb testing.TB) []runtime.ID {
	tb.Helper()
	if in.PinsMount() == "" {
		return nil
	}
	set, err := pins.Namespace(in.PinsMount()).Open()
	require.NoError(tb, err)
	defer set.Close()
	ids, err := set.IDs()
	require.NoError(tb, err)
	return ids
}

// LosePins takes the statuses of the running tasks, as an old kernel would. No keeper may be running.
func (in Instance) LosePins(tb testing.TB) {
	tb.Helper()
	if path := in.PinsMount(); path != "" {
		require.NoError(tb, pins.Namespace(path).Remove())
	}
}

// DeleteRunDir removes what `rm -r` can, which is all but the pins' mount, and reports whether nothing else is left.
func (in Instance) DeleteRunDir() bool {
	_ = os.RemoveAll(in.RunDir)
	left, err := os.ReadDir(in.RunDir)
	return errors.Is(err, os.ErrNotExist) || !slices.ContainsFunc(left, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) != ".pins" })
}
