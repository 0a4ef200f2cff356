//go:build linux

package hostcheck

import (
	"context"
	"fmt"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime/hostreport"
)

// enoughFiles gives each of a thousand containers its pidfd and streams, twice over.
const enoughFiles = 16384

// checkOpenFiles judges the limit of the running keeper, which tasks descend from.
// Our own limit is that of the shell, and says something only while there is no keeper.
func (h checker) checkOpenFiles(ctx context.Context, c *hostreport.Check) {
	// This process ends with the check, so it can try what a daemon would.
	hard, _ := proc.RaiseOpenFiles(0)
	subject := "a daemon started from here would give tasks"
	remedy := "raise `ulimit -Hn` where taskletd is started, or let it have CAP_SYS_RESOURCE"
	if pid, running := h.keeperPID(ctx); running {
		if ofKeeper, err := proc.OpenFilesOf(pid); err == nil {
			hard = ofKeeper
			subject = "tasks get"
			remedy += fmt.Sprintf("; then restart it, and kill the keeper, PID %d, whose successor adopts the tasks", pid)
		}
	}
	detail := fmt.Sprintf("%s %d open files, and up to %d with --ulimit", subject, min(hard, proc.DefaultOpenFiles), hard)
	if hard < enoughFiles {
		c.Warn(detail+"; the keeper has as few for all their streams", remedy)
	} else {
		c.OK("%s", detail)
	}
}

func (h checker) keeperPID(ctx context.Context) (pid int, running bool) {
	if h.inspector == nil {
		return 0, false
	}
	conn, pid, _, err := h.inspector.DialKeeper(ctx)
	if err != nil {
		return 0, false
	}
	_ = conn.Close()
	return pid, true
}
