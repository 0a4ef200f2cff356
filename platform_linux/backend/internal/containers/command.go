//go:build linux

package containers

import (
	"context"
	"strconv"
	"time"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime/wait"
)

// AwaitCommand waits, briefly, for a container's main process to be its command.
// runc reports the start just before that exec, and its own program would swallow a
// signal or exit with 2.
func AwaitCommand(ctx context.Context, pid int) {
	const runcInit, timeout = "runc:[2:INIT]\n", 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		name, _ := proc.ReadOnce("/proc/" + strconv.Itoa(pid) + "/comm")
		if string(name) != runcInit || !wait.Sleep(ctx, time.Millisecond) {
			return
		}
	}
}
