//go:build linux

package keeper

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/bootstrap"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// With two, a node at its limit of tasks would not fit in 20,000 descriptors.
func TestAdoptionHoldsOneHandleATask(t *testing.T) {
	stat, err := proc.ReadStat(os.Getpid())
	require.NoError(t, err)
	inherited, _, err := proc.Open(os.Getpid(), stat.Birth)
	require.NoError(t, err)
	h := &host{boot: bootstrap.Boot{Handles: map[runtime.ID]proc.Handle{"u": inherited}}, children: map[int]*process{}}

	p, err := h.adopt("u", record.Process{PID: os.Getpid(), Birth: stat.Birth})
	require.NoError(t, err)
	defer p.handle.Close()
	require.NoError(t, p.handle.Signal(0))
	require.ErrorIs(t, inherited.Signal(0), unix.EBADF)
}
