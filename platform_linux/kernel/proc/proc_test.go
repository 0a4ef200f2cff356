//go:build linux

package proc

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAwaitExitTellsAnExitFromATimeout(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "3600")
	require.NoError(t, child.Start())
	pid := child.Process.Pid
	require.False(t, AwaitExit(pid, time.Millisecond))

	time.AfterFunc(10*time.Millisecond, func() { _ = child.Process.Kill() })
	require.True(t, AwaitExit(pid, time.Minute), "a zombie has exited")
	require.Error(t, child.Wait())
	require.True(t, AwaitExit(pid, time.Minute), "so has a process that is reaped")
}
