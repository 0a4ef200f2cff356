//go:build linux

package reaper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/console"
	"tasklet/platform_linux/proc"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/record"
)

const (
	noFD = -1
	// sweepTimeout bounds the keeper's try at a unit's leftover processes. The
	// daemon's removal of the workload does not give up.
	sweepTimeout = 10 * time.Second
)

// host is the keeper.Host of Linux.
type host struct {
	boot   Boot
	memory *record.Memory // nil if the records are in the kernel
	epoll  int
	spares chan *child

	consoles *console.Hub

	// reaping is held from taking a status until it is on record.
	reaping sync.Mutex
	// forking is held until a new child is in children.
	forking sync.Mutex

	mu       sync.Mutex
	children map[int]*process
	// leases has the launches under way.
	leases map[*lease]bool
	// polled has each process under its handle and its OOM alarm.
	polled map[int]*process
}

// process is a launcher or a unit's main process. Its fields are guarded by host.mu.
type process struct {
	record.Process
	unit runtime.ID
	// ended is nil until the process is watched.
	ended func(runtime.Outcome)
	// handle is set if the process is not our child.
	handle proc.Handle
	alarm  int
	// rings is how often a v1 alarm has rung since the count was last found to be 0.
	rings uint64
	// removal and scopeLimit are set with the alarm, if countGoesWithScope.
	removal    int
	scopeLimit uint64
	// suspectUntil is zero unless the OOM count is being checked.
	suspectUntil time.Time
	// oom is kept once seen, for systemd may remove the cgroup that counted it.
	oom    *runtime.OOM
	exited bool
	status unix.WaitStatus
	// reaped is closed when wait has given the status.
	reaped chan struct{}
}

func newProcess(p record.Process) *process {
	return &process{Process: p, handle: noFD, alarm: noFD, removal: noFD, reaped: make(chan struct{})}
}

func newHost(boot Boot, memory *record.Memory) (*host, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("cannot become a subreaper: %w", err)
	}
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &host{
		boot: boot, memory: memory, epoll: epoll, spares: make(chan *child, spareLaunchers), consoles: console.NewHub(),
		children: map[int]*process{}, leases: map[*lease]bool{}, polled: map[int]*process{},
	}, nil
}

// run begins to reap. It follows adoption: after an upgrade, zombies may be
// waiting whose statuses must not be taken before it is known whose they are.
func (h *host) run() {
	for _, unused := range h.boot.Handles {
		unused.Close()
	}
	for _, unused := range h.boot.Consoles {
		unused.Close()
	}
	h.boot.Handles, h.boot.Consoles, h.boot.Records = nil, nil, nil
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGCHLD)
	go func() {
		for {
			for h.reapOne() {
			}
			<-signals
		}
	}()
	go h.poll()
	for range spareLaunchers {
		go h.addSpare()
	}
}

// Watch implements keeper.Host.
func (h *host) Watch(id runtime.ID, identity record.Process, ended func(runtime.Outcome)) error {
	if c := identity.Streams(); c != nil {
		h.consoles.Adopt(id, c.Dir, c.Console, h.boot.Consoles[id])
		delete(h.boot.Consoles, id)
	}
	h.mu.Lock()
	p := h.children[identity.PID]
	h.mu.Unlock()
	if p == nil || p.Birth != identity.Birth {
		var err error
		if p, err = h.adopt(id, identity); errors.Is(err, proc.ErrGone) {
			identity.PID = 0
			p = newProcess(identity)
			p.unit, p.ended = id, ended
			h.settle(p, false)
			return nil
		} else if err != nil {
			return err
		}
	}
	h.mu.Lock()
	p.Process, p.unit, p.ended = identity, id, ended
	exited := p.exited
	var err error
	if exited {
		h.forget(p)
	} else {
		err = h.arm(p)
	}
	h.mu.Unlock()
	if exited {
		h.settle(p, true)
	}
	return err
}

// adopt finds a process that this image of the keeper did not start.
func (h *host) adopt(id runtime.ID, identity record.Process) (*process, error) {
	p := newProcess(identity)
	handle, stat, err := proc.Open(identity.PID, identity.Birth)
	inherited, ok := h.boot.Handles[id]
	delete(h.boot.Handles, id)
	if ok && err == nil { // at once, or a full node would run out of descriptors
		inherited.Close()
	}
	switch {
	case err == nil && stat.Parent == os.Getpid():
		handle.Close()
	case err == nil:
		p.handle = handle
	case ok: // it was opened before the exit, so it may still have the status
		p.handle = inherited
		return p, nil
	default:
		return nil, err
	}
	// If it is not our child, it may yet become so: its launcher may be exiting.
	h.mu.Lock()
	defer h.mu.Unlock()
	h.children[p.PID] = p
	return p, nil
}

// arm has poll report the process's exit, if wait will not, and its OOM kills.
func (h *host) arm(p *process) error {
	if p.handle != noFD {
		if err := h.addPolled(p, int(p.handle), unix.EPOLLIN); err != nil {
			h.forget(p)
			return err
		}
	}
	// Any other count is still there when the main process has exited.
	if group, ok := h.oomGroup(p); ok && (!p.mainOnly() || p.countGoesWithScope(group)) {
		go h.armOOM(p, group)
	}
	return nil
}

func (h *host) addPolled(p *process, fd int, events uint32) error {
	err := unix.EpollCtl(h.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
	if err == nil {
		h.polled[fd] = p
	}
	return err
}

// forget needs h.mu. It leaves the alarms to settle.
func (h *host) forget(p *process) {
	if h.children[p.PID] == p {
		delete(h.children, p.PID)
	}
	h.closePolled(int(p.handle))
	p.handle = noFD
}

// closePolled needs h.mu.
func (h *host) closePolled(fd int) {
	if fd != noFD {
		// Closing is not enough while the daemon or a fork has a copy.
		_ = unix.EpollCtl(h.epoll, unix.EPOLL_CTL_DEL, fd, nil)
		_ = unix.Close(fd)
		delete(h.polled, fd)
	}
}

func (h *host) group(p *process) (cgroup.Group, bool) {
	if h.boot.Cgroups == nil || p.Workload == "" {
		return cgroup.Group{}, false
	}
	return h.boot.Cgroups.Find(p.Workload), true
}

func (h *host) reapOne() (more bool) {
	h.reaping.Lock()
	defer h.reaping.Unlock()
	var status unix.WaitStatus
	pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
	if pid <= 0 {
		return errors.Is(err, unix.EINTR)
	}
	h.forking.Lock()
	h.mu.Lock()
	p := h.children[pid]
	h.forking.Unlock()
	watched := p != nil && p.ended != nil
	if p != nil && !p.exited {
		p.exited, p.status = true, status
		close(p.reaped)
	} else {
		for l := range h.leases {
			l.strays[pid] = status
		}
	}
	if watched {
		h.forget(p)
	}
	h.mu.Unlock()
	if watched {
		h.settle(p, true)
	}
	return true
}

func (h *host) poll() {
	events := make([]unix.EpollEvent, 64)
	for {
		n, _ := unix.EpollWait(h.epoll, events, -1)
		for _, event := range events[:max(n, 0)] {
			h.ready(int(event.Fd))
		}
	}
}

// ready takes an event as a hint: the descriptor may since have been reused.
func (h *host) ready(fd int) {
	h.reaping.Lock()
	defer h.reaping.Unlock()
	h.mu.Lock()
	p := h.polled[fd]
	if p != nil && fd == p.alarm {
		h.hearAlarm(p)
	}
	if p == nil || fd != int(p.handle) || !p.handle.Exited() {
		h.mu.Unlock()
		return
	}
	status, known := p.handle.Status(p.PID, p.Birth)
	p.exited, p.status = true, status
	h.forget(p)
	h.mu.Unlock()
	h.settle(p, known)
}

// settle records the outcome, and only then ends what the process left behind.
func (h *host) settle(p *process, statusKnown bool) {
	defer crashpoint.Around(crashpoint.Settle)()
	outcome := runtime.Outcome{FinishedAt: time.Now()}
	if statusKnown {
		outcome.Exit = exitOf(p.status)
	}
	outcome.OOM = h.finalOOM(p, outcome.Exit)
	h.consoles.Finish(p.unit) // whoever sees the outcome finds the log complete
	p.ended(outcome)
	if group, contained := h.group(p); contained {
		go sweep(group)
	} else if p.PID > 0 {
		_ = unix.Kill(-p.PID, unix.SIGKILL)
	}
}

func sweep(group cgroup.Group) {
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	if err := group.Kill(ctx); err != nil {
		slog.Warn("cannot empty a cgroup", "error", err)
	}
}

func exitOf(status unix.WaitStatus) *runtime.Exit {
	if !status.Signaled() {
		return &runtime.Exit{Code: uint32(status.ExitStatus())}
	}
	name := unix.SignalName(status.Signal())
	if name == "" {
		name = fmt.Sprintf("SIG%d", status.Signal())
	}
	return &runtime.Exit{Signal: uint32(status.Signal()), SignalName: name}
}
