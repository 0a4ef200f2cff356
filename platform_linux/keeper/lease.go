//go:build linux

package keeper

import (
	"encoding/json"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	keepercore "tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

// lease is the use of a launcher for one launch. Its fields are guarded by host.mu.
type lease struct {
	*child
	over, killed bool
	// strays has the unknown children that were reaped during Run: the task may
	// end before the launcher has reported it.
	strays map[int]unix.WaitStatus
}

// Ready implements keepercore.Launcher.
func (l *lease) Ready() (int, error) { return l.pid, l.conn.Ready() }

// planSummary is the part of a launchapi.Plan that the keeper itself needs. The
// rest, with its arguments and variables, goes to the launcher without being decoded.
type planSummary struct {
	Workload  string
	Entry     launchapi.Entry
	Container *record.Container
	Console   *record.Console
	Addresses []string
	Grace     time.Duration
	MaxTime   time.Duration

	StopSignal int
	SurviveOOM bool
}

// Run implements keepercore.Launcher. It is the keeper's part of a launch.
func (l *lease) Run(id runtime.ID, encoded json.RawMessage, claim func(record.Process) error) (record.Process, error) {
	h := l.host
	launcher := l.begin()
	var report launchapi.Report
	becameTask := false
	defer func() { l.end(report.Reusable, becameTask) }()

	var plan planSummary
	if err := json.Unmarshal(encoded, &plan); err != nil {
		return record.Process{}, err
	}
	identity := record.Process{
		Workload:  plan.Workload,
		Container: plan.Container,
		Console:   plan.Console,
		Addresses: plan.Addresses,
		Grace:     plan.Grace,
		MaxTime:   plan.MaxTime,
		Launcher:  &record.Launcher{PID: launcher.PID, Birth: launcher.Birth, ClaimedAt: time.Now()},

		StopSignal: plan.StopSignal,
		SurviveOOM: plan.SurviveOOM,
	}
	// A launcher that executes the task gives it its own PID, so the claim can
	// name that already. Otherwise the PID is known only once the task runs.
	forks := plan.Entry.Forks() || plan.Container != nil
	if !forks {
		identity.PID = launcher.PID
		identity.Birth = launcher.Birth
	}

	// The console comes first, so that the task's first output has a reader.
	err := h.consoles.Around(id, identity.Streams(), plan.Container != nil, func() (err error) {
		if err := l.conn.Offer(h.ticket(id), encoded); err != nil {
			return err
		}
		if err := claim(identity); err != nil {
			return err
		}
		defer crashpoint.Around(crashpoint.Launch)()
		if report, err = l.conn.Commit(); err != nil {
			return err
		}
		return errorOf(id, identity, report.Report)
	})
	if err != nil && report.Child != 0 { // The container runs, but we could not take its terminal.
		err = keepercore.MayHaveRun(err)
	}
	if err != nil {
		h.abandon(id, identity, err)
		return identity, err
	}

	if report.Child != 0 {
		identity.PID = report.Child
		identity.Birth = report.Birth
		l.takeChild(identity)
	}
	becameTask = !forks
	return identity, nil
}

// ticket tells a launcher where to put a unit's process on record.
func (h *host) ticket(id runtime.ID) launchapi.Ticket {
	ticket := launchapi.Ticket{Unit: id, RecordDir: h.boot.RecordDir}
	if h.memory != nil {
		ticket.LaunchDir = launchapi.LaunchDir(h.boot.LaunchDir())
	}
	if h.pins != nil {
		ticket.Pins = h.pins.Namespace
	}
	return ticket
}

// errorOf is nil if the launcher has started the claim's process. The report is empty if the launcher made none.
func errorOf(id runtime.ID, claim record.Process, report record.Report) error {
	killed := errors.New("its launcher was killed")
	switch {
	case report.MayHaveRun:
		return keepercore.MayHaveRun(errors.New(report.Error))
	case report.Error != "":
		return errors.New(report.Error)
	case report.Child != 0, claim.PID != 0:
		return nil
	case claim.Container != nil && !launchapi.MayHaveRun(id, *claim.Container):
		return killed
	default:
		return keepercore.MayHaveRun(killed)
	}
}

// abandon is for a launch that has failed. Nobody will watch whatever has begun to run, so it must not go on.
func (h *host) abandon(id runtime.ID, claim record.Process, cause error) {
	if errors.Is(cause, keepercore.ErrMayHaveRun) && claim.Workload != "" {
		killAll(h.boot.Cgroups.Find(claim.Workload))
	}
	h.unpin(id)
}

// begin has the statuses of unknown children kept from now on, and returns the launcher's identity.
func (l *lease) begin() record.Process {
	l.host.mu.Lock()
	defer l.host.mu.Unlock()
	l.strays = map[int]unix.WaitStatus{}
	l.host.leases[l] = true
	return l.process.Process
}

// end keeps the launcher as a spare if it can serve again, and otherwise has another started.
func (l *lease) end(reusable, becameTask bool) {
	h := l.host
	h.mu.Lock()
	delete(h.leases, l)
	l.over = true
	killed := l.killed
	h.mu.Unlock()

	switch {
	case reusable && !killed:
		l.keepAsSpare()
	case becameTask:
		l.conn.Close()
		h.replaceSpare()
	default:
		l.retire()
	}
}

// takeChild notes the task that the launcher has started.
//
// The task has been running since before its PID was reported, so it may have exited and
// been reaped by now. Its status is then among the strays.
func (l *lease) takeChild(identity record.Process) {
	h := l.host
	p := newProcess(identity)
	h.reaping.Lock()
	defer h.reaping.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if status, reaped := l.strays[p.PID]; reaped {
		// If the task is still there, the stray was an earlier process with its PID.
		if now, err := proc.ReadStat(p.PID); err != nil || now.Birth != p.Birth {
			p.exited = true
			p.status = status
		}
	} else if p.Birth == 0 { // An OCI runtime reaped it, so wait will never tell of it.
		return
	}
	h.children[p.PID] = p
}

// Discard implements keepercore.Launcher. It spares a launcher that has moved on.
func (l *lease) Discard() {
	h := l.host
	h.mu.Lock()
	unused := !l.over && !h.leases[l]
	if !l.over {
		l.killed = true
		l.over = unused
		_ = proc.Signal(l.pid, l.process.Birth, unix.SIGKILL)
	}
	h.mu.Unlock()
	if unused {
		l.retire()
	}
}
