//go:build linux

package reaper

import (
	"encoding/json"
	"errors"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/proc"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/keeper"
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

// Ready implements keeper.Launcher.
func (l *lease) Ready() (int, error) { return l.pid, l.conn.Ready() }

// Run implements keeper.Launcher.
func (l *lease) Run(id runtime.ID, encoded json.RawMessage, claim func(record.Process) error) (record.Process, error) {
	h := l.host
	h.mu.Lock()
	l.strays, h.leases[l] = map[int]unix.WaitStatus{}, true
	identity := l.process.Process
	h.mu.Unlock()

	var plan struct {
		Workload  string
		Entry     launcher.Entry
		Container *record.Container
		Console   *record.Console
		Addresses []string
	}
	err := json.Unmarshal(encoded, &plan)
	forks := plan.Entry.Forks() || plan.Container != nil
	if forks {
		identity = record.Process{}
	}
	identity.Workload, identity.Container = plan.Workload, plan.Container
	identity.Console, identity.Addresses = plan.Console, plan.Addresses
	if err == nil { // before the claim, since from then on our death costs the task its status
		_, err = l.Ready()
	}
	if err == nil {
		err = claim(identity)
	}
	var report launcher.Report
	if err == nil {
		err = h.consoles.Around(id, identity.Streams(), plan.Container != nil, func() (err error) {
			if plan.Container != nil {
				report.Child, err = l.runContainer(id, encoded)
			} else if report, err = l.exchange(encoded); err == nil && forks && report.Child == 0 {
				err = keeper.MayHaveRun(errors.New("its launcher was killed"))
			}
			return err
		})
	}
	if report.Child != 0 && err != nil { // it came without its terminal
		err = keeper.MayHaveRun(err)
	} else if report.Child != 0 {
		identity.PID, identity.Birth = report.Child, l.takeChild(report.Child)
	}
	if errors.Is(err, keeper.ErrMayHaveRun) && plan.Workload != "" {
		sweep(h.boot.Cgroups.Find(plan.Workload))
	}

	h.mu.Lock()
	delete(h.leases, l)
	l.over = true
	reusable := report.Reusable && !l.killed
	h.mu.Unlock()
	switch {
	case reusable:
		l.rest()
	case err == nil && !forks: // it is the task now
		l.conn.Close()
		h.replaceSpare()
	default:
		l.retire()
	}
	return identity, err
}

func (l *lease) exchange(plan json.RawMessage) (launcher.Report, error) {
	defer crashpoint.Around(crashpoint.Launch)()
	report, err := l.conn.Exchange(plan)
	if report.Error != "" {
		err = errors.New(report.Error)
	}
	return report, err
}

// takeChild notes the task that the launcher forked, and returns its birth.
func (l *lease) takeChild(pid int) uint64 {
	h := l.host
	stat, err := proc.ReadStat(pid) // with no lock: it waits for the exec to finish
	p := newProcess(record.Process{PID: pid, Birth: stat.Birth})
	h.reaping.Lock()
	defer h.reaping.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if status, reaped := l.strays[pid]; reaped {
		// If the task is still there, the stray was an earlier process with its PID.
		if now, err := proc.ReadStat(pid); err != nil || now.Birth != p.Birth {
			p.exited, p.status = true, status
		}
	} else if errors.Is(err, proc.ErrGone) { // an OCI runtime reaped it, so wait will never tell of it
		return 0
	}
	h.children[pid] = p
	return p.Birth
}

// Discard implements keeper.Launcher. It spares a launcher that has moved on.
func (l *lease) Discard() {
	h := l.host
	h.mu.Lock()
	unused := !l.over && !h.leases[l]
	if !l.over {
		l.killed, l.over = true, unused
		if handle, _, err := proc.Open(l.pid, l.process.Birth); err == nil {
			_ = handle.Signal(unix.SIGKILL)
			handle.Close()
		}
	}
	h.mu.Unlock()
	if unused {
		l.retire()
	}
}
