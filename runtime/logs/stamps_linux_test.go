package logs

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

func TestRotationBoundsTheTimesToo(t *testing.T) {
	const pieces = 5000
	o, newWriter := rotatedLog(t, runtime.Rotation{FileBytes: 100, Files: 2})
	p := newWriter()
	for second := range int64(pieces) {
		logAt(t, p, second, runtime.Stdout, "x")
	}
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(filepath.Join(Folder(o.Sandbox), "stdout.times"), &stat))
	require.Less(t, stat.Blocks*512, int64(pieces*stampBytes/3))
	require.Equal(t, "18:x 19:x", timeline(t, o, pieces-2))
}
