//go:build linux

package keeper

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	keepercore "tasklet/runtime/keeper"
	"tasklet/runtime/record"
	"tasklet/runtime/wait"
)

// resumed is a launch that the launcher of a dead keeper is carrying out, or has by now.
type resumed struct {
	host  *host
	unit  runtime.ID
	claim record.Process
}

// Resume implements keepercore.Host.
func (h *host) Resume(id runtime.ID, claim record.Process) keepercore.Launch {
	h.adoptConsole(id, claim)
	return resumed{host: h, unit: id, claim: claim}
}

// Wait implements keepercore.Launch.
func (r resumed) Wait() (record.Process, error) {
	h := r.host
	<-h.running
	var report record.Report
	wait.Poll(context.Background(), func() bool {
		if r.underWay() {
			return false
		}
		found, err := h.ticket(r.unit).Table().Report(r.unit)
		if err == nil {
			report = *found
		}
		return !proc.Shortage(err)
	})

	identity := r.claim
	err := errorOf(r.unit, identity, report)
	if err == nil {
		if err = h.consoles.ReceiveTerminal(r.unit); err != nil {
			err = keepercore.MayHaveRun(err)
		}
	}
	if err != nil {
		h.consoles.Finish(r.unit, nil)
		h.abandon(r.unit, identity, err)
		return identity, err
	}
	// Its time limit counts from its start, which may be long ago.
	identity.StartedAt = identity.Launcher.ClaimedAt
	if report.Child != 0 {
		identity.PID = report.Child
		identity.Birth = report.Birth
		identity.StartedAt = report.StartedAt
	}
	return identity, nil
}

// underWay is true until the launcher has become the task, or has exited. With
// no keeper to give it another plan, it exits as soon as it has written its report.
func (r resumed) underWay() bool {
	const longestName = 15
	stat, err := proc.ReadStat(r.claim.Launcher.PID)
	if err != nil {
		return !errors.Is(err, proc.ErrGone)
	}
	exited := stat.Zombie && stat.Threads <= 1
	return stat.Birth == r.claim.Launcher.Birth && !exited && strings.HasPrefix(stat.Name, launchapi.LauncherName[:longestName])
}

// Discard implements keepercore.Launch.
func (r resumed) Discard() {
	if r.underWay() {
		_ = proc.Signal(r.claim.Launcher.PID, r.claim.Launcher.Birth, unix.SIGKILL)
	}
}
