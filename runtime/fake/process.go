package fake

import (
	"io"
	"time"

	"tasklet/runtime"
)

type signal struct {
	name   string
	number uint32
}

var (
	sigterm = signal{"SIGTERM", 15}
	sigkill = signal{"SIGKILL", 9}
	signals = []signal{{"SIGHUP", 1}, {"SIGINT", 2}, sigkill, sigterm}
)

// environment is what a process inherits.
type environment struct {
	variables      []string
	stdin          io.Reader
	stdout, stderr io.Writer
	terminal       runtime.TerminalSize
}

// process is a goroutine that performs a script.
type process struct {
	environment
	host   *Host
	unit   *unit
	pid    int
	parent *process

	// trap is nil, or the code to exit with on a signal. With a negative one it carries on.
	trap          *int
	memoryBytes   uint64
	threads       uint64
	spinningSince time.Time

	// exit is set before dead is closed.
	exit *runtime.Exit
	dead chan struct{}
}

// spawn needs h.mu.
func (h *Host) spawn(u *unit, parent *process, script []string, env environment) *process {
	h.lastPID++
	p := &process{environment: env, host: h, unit: u, pid: h.lastPID, parent: parent, threads: 1, dead: make(chan struct{})}
	h.processes[p.pid] = p
	u.processes[p] = true
	go p.perform(script)
	return p
}

// reap ends a process, and its unit if that is due. It needs h.mu.
func (h *Host) reap(p *process, exit runtime.Exit) {
	if p.exit != nil {
		return
	}
	u := p.unit
	u.spent.MemoryPeakBytes = max(u.spent.MemoryPeakBytes, u.stats().MemoryBytes)
	if !p.spinningSince.IsZero() {
		u.spent.CPUTime += time.Since(p.spinningSince)
	}
	p.exit = &exit
	close(p.dead)
	delete(h.processes, p.pid)
	delete(u.processes, p)
	if u.main.exit != nil && (!u.stopping || len(u.processes) == 0) {
		h.finish(u, runtime.Outcome{Exit: u.main.exit, OOM: u.oom, Overdue: u.overdue})
	}
}

// signal needs h.mu.
func (h *Host) signal(p *process, sig signal) {
	if p.trap == nil || sig == sigkill {
		h.reap(p, runtime.Exit{Signal: sig.number, SignalName: sig.name})
		return
	}
	code := *p.trap
	go func() {
		p.say("trapped")
		if code >= 0 {
			p.exitWith(code)
		}
	}()
}

// signalAll needs h.mu.
func (h *Host) signalAll(u *unit, sig signal) {
	for p := range u.processes {
		h.signal(p, sig)
	}
}

// killTree needs h.mu.
func (h *Host) killTree(root *process) {
	for p := range root.unit.processes {
		for ancestor := p; ancestor != nil; ancestor = ancestor.parent {
			if ancestor == root {
				h.signal(p, sigkill)
			}
		}
	}
}

// change applies edit under the host's lock, unless the process is dead.
func (p *process) change(edit func()) {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	if p.exit == nil {
		edit()
	}
}

func (p *process) exitWith(code int) {
	p.change(func() { p.host.reap(p, runtime.Exit{Code: uint32(code)}) })
}

func (p *process) alive() bool { return p.host.Alive(p.pid) }
