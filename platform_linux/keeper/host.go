//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/keeper/internal/console"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/pins"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/bootstrap"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

const noFD = -1

// host is the keepercore.Host of Linux.
type host struct {
	boot   bootstrap.Boot
	table  record.Table
	memory *record.Memory // nil if the records are in the kernel
	epoll  int
	spares chan *child

	consoles *console.Hub
	// pins is nil where there can be none.
	pins *pins.Set
	// running is closed once the units of earlier keepers have been adopted.
	running chan struct{}

	// The locks are taken in the order in which they stand here.
	//
	// reaping is held from taking a status until its unit is in settling. The kernel
	// gives a status only once, so an upgrade in between would lose it.
	reaping sync.Mutex
	// forking is held until a new child is in children. Otherwise a child that exits at
	// once could be reaped as a stranger.
	forking sync.Mutex

	mu       sync.Mutex
	children map[int]*process
	// leases has the launches under way.
	leases map[*lease]bool
	// polled has each process under its handle and its OOM alarm.
	polled map[int]*process
	// settling has each unit whose exit is on its way to the record, with a channel that is closed then.
	settling map[runtime.ID]chan struct{}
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
}

func newProcess(p record.Process) *process {
	return &process{Process: p, handle: noFD, alarm: noFD, removal: noFD}
}

func newHost(boot bootstrap.Boot, store record.Store, memory *record.Memory) (*host, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("cannot become a subreaper: %w", err)
	}
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	descriptors := console.NewHelperStore(boot.Socket)
	if boot.Service != nil {
		descriptors = console.NewSystemdStore(boot.Socket)
	}
	consoles, err := console.NewHub(descriptors, boot.Consoles)
	if err != nil {
		return nil, err
	}
	return &host{
		boot: boot, table: record.Table{Store: store}, memory: memory, epoll: epoll, spares: make(chan *child, spareLaunchers), consoles: consoles,
		children: map[int]*process{}, leases: map[*lease]bool{}, polled: map[int]*process{},
		settling: map[runtime.ID]chan struct{}{}, running: make(chan struct{}),
	}, nil
}

// run begins to reap. It follows adoption: after an upgrade, zombies may be
// waiting whose statuses must not be taken before it is known whose they are.
func (h *host) run() {
	for id, unused := range h.boot.Handles {
		// A launch that is being resumed has yet to ask for its handle.
		if p, err := h.table.Process(id); err != nil || p.Launcher == nil {
			unused.Close()
			delete(h.boot.Handles, id)
		}
	}
	h.consoles.Run()
	h.boot.Consoles = nil
	h.boot.Records = nil
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGCHLD)
	go func() {
		for {
			h.reap()
			<-signals
		}
	}()
	go h.poll()
	close(h.running)
	for range spareLaunchers {
		go h.addSpare()
	}
}

// Watch implements keepercore.Host.
func (h *host) Watch(id runtime.ID, identity record.Process, ended func(runtime.Outcome)) error {
	h.adoptConsole(id, identity)
	if identity.Exit != nil {
		h.handleEarlierExit(id, identity, ended)
		return nil
	}
	h.mu.Lock()
	p := h.children[identity.PID]
	h.mu.Unlock()
	if p == nil || p.Birth != identity.Birth {
		var err error
		if p, err = h.adopt(id, identity); errors.Is(err, proc.ErrGone) {
			identity.PID = 0
			h.handleEarlierExit(id, identity, ended)
			return nil
		} else if err != nil {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	p.Process = identity
	p.unit = id
	p.ended = ended
	if !p.exited {
		return h.arm(p)
	}
	h.forget(p)
	h.settle(p, func() { h.handleExit(p, exitOf(p.status)) })
	return nil
}

func (h *host) adoptConsole(id runtime.ID, identity record.Process) {
	if c := identity.Streams(); c != nil {
		h.consoles.Adopt(id, *c)
	}
}

// takeInherited returns the handle of a unit's process that the daemon or the last keeper passed on, or noFD.
func (h *host) takeInherited(id runtime.ID) proc.Handle {
	h.mu.Lock()
	defer h.mu.Unlock()
	handle, ok := h.boot.Handles[id]
	if !ok {
		return noFD
	}
	delete(h.boot.Handles, id)
	return handle
}

// handleEarlierExit is for a main process that was reaped before this keeper's time.
func (h *host) handleEarlierExit(id runtime.ID, identity record.Process, ended func(runtime.Outcome)) {
	p := newProcess(identity)
	p.unit = id
	p.ended = ended
	h.mu.Lock()
	defer h.mu.Unlock()
	h.settle(p, func() { h.handleExit(p, identity.Exit) })
}

// adopt finds a process that this image of the keeper did not start.
//
// After an upgrade it is still our child, and wait will give its status. After the
// death of a keeper it has another parent, and is watched through a pidfd. If it has
// been reaped already, only a pidfd from before that has the status: its pin, or the daemon's.
func (h *host) adopt(id runtime.ID, identity record.Process) (*process, error) {
	p := newProcess(identity)
	handle, stat, err := proc.Open(identity.PID, identity.Birth)
	inherited := h.takeInherited(id)
	if err == nil {
		inherited.Close() // at once, or a full node would run out of descriptors
		h.pin(id, handle)
	}
	switch {
	case err == nil && stat.Parent == os.Getpid():
		handle.Close()
	case err == nil:
		p.handle = handle
	case inherited != noFD:
		p.handle = inherited
		return p, nil
	case errors.Is(err, proc.ErrGone):
		if p.handle, err = h.pinned(id); errors.Is(err, fs.ErrNotExist) {
			return nil, proc.ErrGone
		}
		return p, err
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

// forget needs h.mu. It leaves the alarms to handleExit.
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
		h.removePolled(fd)
		_ = unix.Close(fd)
	}
}

// removePolled needs h.mu. epoll watches the open file and not the descriptor. While the
// daemon or a fork has a copy, only closing ours would leave it reporting events.
func (h *host) removePolled(fd int) {
	_ = unix.EpollCtl(h.epoll, unix.EPOLL_CTL_DEL, fd, nil)
	delete(h.polled, fd)
}

func (h *host) group(p *process) (cgroup.Group, bool) {
	if h.boot.Cgroups == nil || p.Workload == "" {
		return cgroup.Group{}, false
	}
	return h.boot.Cgroups.Find(p.Workload), true
}

// FlushExit implements keepercore.Host.
func (h *host) FlushExit(id runtime.ID) {
	h.reap()
	h.takeEvents(0)
	h.mu.Lock()
	settled := h.settling[id]
	h.mu.Unlock()
	if settled != nil {
		<-settled
	}
}

func (h *host) reap() {
	for h.reapOne() {
	}
}

// reapOne takes the status of one child that has exited, and reports whether there may be more.
//
// As a subreaper the keeper also gets every orphan of every task. An unknown child is
// usually one of those, but it can be a task that has exited before its launcher has
// reported its PID. So each launch under way is given the status, in case it is its own.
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
		p.exited = true
		p.status = status
	} else {
		for l := range h.leases {
			l.strays[pid] = status
		}
	}
	if watched {
		h.forget(p)
		h.settle(p, func() { h.handleExit(p, exitOf(status)) })
	}
	h.mu.Unlock()
	return true
}

// poll waits for OOM alarms, and for the exits of adopted processes. Those are not our
// children, so only their pidfds tell of them.
func (h *host) poll() {
	for {
		h.takeEvents(-1)
	}
}

// takeEvents deals with the events that there are. It waits so many milliseconds for the first, or for ever if that is negative.
func (h *host) takeEvents(timeout int) {
	var events [64]unix.EpollEvent
	for n := len(events); n == len(events); timeout = 0 {
		n, _ = unix.EpollWait(h.epoll, events[:], timeout)
		for _, event := range events[:max(n, 0)] {
			h.ready(int(event.Fd))
		}
	}
}

// ready takes an event as a hint: the descriptor may since have been reused.
func (h *host) ready(fd int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.polled[fd]
	if p != nil && fd == p.alarm {
		h.hearAlarm(p)
	}
	if p == nil || fd != int(p.handle) || !p.handle.Exited() {
		return
	}
	handle := p.handle
	h.removePolled(fd)
	p.handle = noFD
	p.exited = true
	h.forget(p)
	h.settle(p, func() {
		status, known := handle.Status(p.PID, p.Birth)
		handle.Close()
		if known {
			h.handleExit(p, exitOf(status))
		} else {
			h.handleExit(p, nil)
		}
	})
}
