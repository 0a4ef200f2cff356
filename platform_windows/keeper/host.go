//go:build windows

package keeper

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/protocol/consoleapi"
	"tasklet/runtime"
	keepercore "tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

// pollInterval is how long a job's message can be missed: Windows does not promise them.
const pollInterval = 250 * time.Millisecond

// The messages of a job that we act on.
const (
	msgNoProcessLeft = 4
	msgExit          = 7
	msgCrash         = 8
	msgMemoryLimit   = 10
)

// host is the keepercore.Host of Windows.
type host struct {
	instance object.Instance
	table    record.Table
	port     windows.Handle

	mu      sync.Mutex
	lastKey uintptr
	// Both have each unit from the making of its job.
	byKey map[uintptr]*unit
	byID  map[runtime.ID]*unit
}

// unit's fields are guarded by host.mu until it has ended set. From then on only run touches it, and then handleExit.
type unit struct {
	id runtime.ID
	// key is the job's at the port.
	key uintptr
	// job is 0 if its name was lost.
	job     job.Job
	main    process.Handle
	process record.Process
	oom     bool
	// limit is the memory limit as last seen, and peakBefore the peak when it was set.
	limit, peakBefore uint64
	ended             func(runtime.Outcome)
}

func newHost(instance object.Instance, store record.Store) (*host, error) {
	port, err := windows.CreateIoCompletionPort(windows.InvalidHandle, 0, 0, 1)
	return &host{instance: instance, table: record.Table{Store: store}, port: port, byKey: map[uintptr]*unit{}, byID: map[runtime.ID]*unit{}}, err
}

// NewLauncher implements keepercore.Host.
func (h *host) NewLauncher() (keepercore.Launcher, error) {
	l := &launcher{host: h}
	l.wanted, l.discard = context.WithCancel(context.Background())
	return l, nil
}

// Upgrade implements keepercore.Host. The daemon has handles to all that we have, and starts the next keeper.
func (*host) Upgrade(string) error {
	slog.Info("making way for another version")
	os.Exit(0)
	return nil
}

// FlushExit implements keepercore.Host. Only run may read the port, so here the
// daemon learns of such an exit from the announcement that follows.
func (*host) FlushExit(runtime.ID) {}

// Resume implements keepercore.Host. It is never called, for no claim here names a launcher.
func (*host) Resume(runtime.ID, record.Process) keepercore.Launch { return nil }

// Killable implements keepercore.Host. A container is ended through its shim, which only the daemon calls.
func (*host) Killable(p record.Process) bool {
	main, err := process.Open(p.PID, p.Birth)
	if err != nil {
		return false
	}
	defer main.Close()
	return p.Container == nil && !main.Exited(0)
}

// Kill implements keepercore.Host.
func (*host) Kill(p record.Process) {
	if p.Container != nil {
		return
	}
	if j, err := job.Open(p.Workload); err == nil {
		_ = j.Terminate()
		j.Close()
	}
	if main, err := process.Open(p.PID, p.Birth); err == nil {
		main.Terminate(job.KilledCode)
		main.Close()
	}
}

// add takes over the job's handle.
func (h *host) add(id runtime.ID, j job.Job) *unit {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastKey++
	u := &unit{id: id, key: h.lastKey, job: j}
	h.byKey[u.key] = u
	h.byID[id] = u
	if j != 0 {
		if err := j.Notify(h.port, u.key); err != nil {
			slog.Warn("a job is only polled", "unit", id, "error", err)
		}
	}
	return u
}

// drop ends what is left of a unit, and lets go of it.
func (h *host) drop(u *unit) {
	h.mu.Lock()
	delete(h.byKey, u.key)
	delete(h.byID, u.id)
	h.mu.Unlock()
	if u.job != 0 {
		_ = u.job.Terminate()
	}
	u.job.Close()
	u.main.Close()
}

// Watch implements keepercore.Host.
func (h *host) Watch(id runtime.ID, p record.Process, ended func(runtime.Outcome)) error {
	h.mu.Lock()
	u := h.byID[id]
	h.mu.Unlock()
	adopted := u == nil
	if adopted {
		main, err := process.Open(p.PID, p.Birth)
		if err != nil && !errors.Is(err, process.ErrGone) {
			return err
		}
		j, _ := job.Open(p.Workload)
		u = h.add(id, j)
		u.main = main
	}
	// The daemon that asks for an adoption wants the outcome in its next reading.
	u.process = p
	if adopted && (u.main == 0 || u.main.Exited(0) && !h.inGracePeriod(u)) {
		h.handleExit(u, ended)
		return nil
	}
	h.mu.Lock()
	u.ended = ended
	h.mu.Unlock()
	return windows.PostQueuedCompletionStatus(h.port, 0, u.key, nil) // it may have exited already
}

func (h *host) run() {
	for polled := time.Now(); ; {
		due := map[uintptr]bool{}
		h.receive(pollInterval, due)
		if time.Since(polled) >= pollInterval {
			h.mu.Lock()
			for key := range h.byKey {
				if !due[key] {
					due[key] = false
				}
			}
			h.mu.Unlock()
			polled = time.Now()
		}
		for len(due) > 0 {
			for _, key := range slices.Collect(maps.Keys(due)) {
				h.check(key, due)
			}
		}
	}
}

// receive empties the port. It adds to due each unit that is worth a look,
// with true if its main process is said to have ended.
func (h *host) receive(wait time.Duration, due map[uintptr]bool) {
	for ; ; wait = 0 {
		message, key, pid, ok := dequeue(h.port, wait)
		if !ok {
			return
		}
		h.mu.Lock()
		if u := h.byKey[key]; u != nil {
			u.oom = u.oom || message == msgMemoryLimit
			mainEnded := u.ended != nil && (message == msgNoProcessLeft || (message == msgExit || message == msgCrash) && pid == u.process.PID)
			due[key] = due[key] || mainEnded
		}
		h.mu.Unlock()
	}
}

func (h *host) check(key uintptr, due map[uintptr]bool) {
	var timeout time.Duration
	if due[key] {
		timeout = 20 * time.Millisecond // the message comes a moment before the end
	}
	delete(due, key)
	h.mu.Lock()
	u := h.byKey[key]
	watched := u != nil && u.ended != nil
	h.mu.Unlock()
	if !watched {
		return
	}
	exited := u.main.Exited(timeout)
	if exited {
		h.receive(0, due) // a refused allocation is told before the exit that it causes
	}
	if limit, peak := u.job.Memory(); limit != u.limit {
		u.limit = limit
		u.peakBefore = peak
	} else if limit > 0 && peak >= limit && peak > u.peakBefore {
		u.oom = true
	}
	switch ended := u.ended; {
	case exited && !u.oom && h.inGracePeriod(u):
	case exited && u.process.Console != nil: // which waits for its supervisor
		h.mu.Lock()
		u.ended = nil
		h.mu.Unlock()
		go h.handleExit(u, ended)
	case exited:
		h.handleExit(u, ended)
	case u.oom: // Windows only refuses the allocation, and a task would limp on
		_ = u.job.Terminate()
	}
}

// inGracePeriod reports whether a unit that is being stopped has processes left
// to wait for. A container's are its supervisor's business.
func (h *host) inGracePeriod(u *unit) bool {
	stop, err := h.table.Stop(u.id)
	if err != nil || stop.Over(time.Now()) || u.job == 0 || u.process.Container != nil {
		return false
	}
	populated, _ := u.job.Populated()
	return populated
}

// handleExit records the outcome, and ends what the process left behind.
func (h *host) handleExit(u *unit, ended func(runtime.Outcome)) {
	outcome := runtime.Outcome{FinishedAt: time.Now()}
	// A container's supervisor has recorded the true outcome, unless it was killed.
	if code, err := u.main.ExitCode(); u.main != 0 && err == nil && u.process.Container == nil {
		outcome.Exit = &runtime.Exit{Code: code}
	}
	h.mu.Lock()
	oom := u.oom
	h.mu.Unlock()
	if oom {
		limit, peak := u.job.Memory()
		outcome.OOM = &runtime.OOM{LimitBytes: limit, PeakBytes: peak, OwnLimit: true}
	}
	if u.process.Console != nil { // whoever sees the outcome expects all of the output
		if u.job != 0 {
			_ = u.job.Terminate() // if its launch was cut short, it still runs
		}
		consoleapi.AddressOf(h.instance, u.id).AwaitEnd(context.Background())
	}
	ended(outcome)
	h.drop(u)
}

var getStatus = windows.NewLazySystemDLL("kernel32.dll").NewProc("GetQueuedCompletionStatus")

// dequeue does not use the library's call, which would put a job's PID in a pointer.
func dequeue(port windows.Handle, wait time.Duration) (message uint32, key uintptr, pid int, ok bool) {
	var value uintptr
	result, _, _ := getStatus.Call(uintptr(port), uintptr(unsafe.Pointer(&message)), uintptr(unsafe.Pointer(&key)), uintptr(unsafe.Pointer(&value)), uintptr(wait.Milliseconds()))
	return message, key, int(value), result != 0
}
