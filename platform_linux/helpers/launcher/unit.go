//go:build linux

package launcher

import (
	"encoding/json"
	"log/slog"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime/record"
)

// unit is what a plan is for. It is nil for an exec, which has no record and no pin.
type unit launchapi.Ticket

// nextPlan waits for a plan that is to be carried out. It is not ok if none will come.
func nextPlan(messages *json.Decoder) (plan launchapi.Plan, _ *unit, ok bool) {
	var first launchapi.Message
	if messages.Decode(&first) != nil {
		return plan, nil, false
	} else if first.Ticket == nil {
		return first.Plan, nil, true
	}
	if messages.Decode(&plan) != nil {
		return plan, nil, false
	}
	committed := messages.Decode(&struct{}{}) == nil
	return plan, (*unit)(first.Ticket), committed || claimedForUs(*first.Ticket)
}

// warmUpJSON has the JSON package work out its tables for our messages while the launcher
// is still a spare. Most launchers serve once, so each launch would otherwise wait for that.
func warmUpJSON() {
	_, _ = json.Marshal(launchapi.Message{})
	_, _ = json.Marshal(launchapi.Plan{})
	_, _ = json.Marshal(launchapi.Report{})
	_, _ = json.Marshal(record.Report{})
}

// claimedForUs is for a launcher whose keeper has gone between the plan and its word to go ahead.
func claimedForUs(ticket launchapi.Ticket) bool {
	claim, err := ticket.Table().Process(ticket.Unit)
	return err == nil && claim.Launcher != nil && claim.Launcher.PID == os.Getpid()
}

// chores are run by the main thread. The thread that launches may by then have the task's
// user and mounts, and the task's process limit may allow no new one.
var chores = make(chan func())

func onMainThread(chore func()) {
	done := make(chan struct{})
	chores <- func() {
		defer close(done)
		chore()
	}
	<-done
}

// pin keeps the exit status of the unit's process. Without that the launch goes on, as it does on an old kernel.
func (u *unit) pin(process proc.Handle) {
	if u == nil || u.Pins == "" || process < 0 {
		return
	}
	onMainThread(func() {
		if err := u.Pins.Pin(u.Unit, process); err != nil {
			slog.Warn("a unit's exit status will not outlive both daemon and keeper", "unit", u.Unit, "error", err)
		}
	})
}

// pinSelf is for a launcher that is about to become the unit's process.
func (u *unit) pinSelf() {
	if self, err := unix.PidfdOpen(os.Getpid(), 0); err == nil {
		defer unix.Close(self)
		u.pin(proc.Handle(self))
	}
}

// record leaves the report for the next keeper, in case ours is dead or dies before it has acted on it.
func (u *unit) record(report record.Report) {
	if u == nil {
		return
	}
	onMainThread(func() {
		if err := launchapi.Ticket(*u).Table().SetReport(u.Unit, report); err != nil {
			slog.Warn("cannot record a launch", "unit", u.Unit, "error", err)
		}
	})
}

// started is a process that the launcher has started. Its handle is negative if it was reaped before one could be had.
type started struct {
	pid    int
	handle proc.Handle
}

// fork has the handle from the process's birth, so its status is kept however soon it exits and whoever reaps it.
func fork(program string, argv []string, attributes *syscall.ProcAttr) (*started, error) {
	handle := -1
	attributes.Sys.PidFD = &handle
	pid, err := syscall.ForkExec(program, argv, attributes)
	if err != nil {
		return nil, err
	}
	return &started{pid: pid, handle: proc.Handle(handle)}, nil
}

func (s *started) report() record.Report {
	stat, _ := proc.ReadStat(s.pid)
	return record.Report{Child: s.pid, Birth: stat.Birth, StartedAt: time.Now()}
}

// setThreadUser changes only the calling thread, where Go's own calls would change all. If the
// exec that follows fails, the main thread is still root and can put that on record.
func setThreadUser(user *syscall.Credential) error {
	groups := unsafe.SliceData(user.Groups)
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(user.Groups)), uintptr(unsafe.Pointer(groups)), 0); errno != 0 {
		return os.NewSyscallError("setgroups", errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGID, uintptr(user.Gid), 0, 0); errno != 0 {
		return os.NewSyscallError("setgid", errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETUID, uintptr(user.Uid), 0, 0); errno != 0 {
		return os.NewSyscallError("setuid", errno)
	}
	return nil
}
