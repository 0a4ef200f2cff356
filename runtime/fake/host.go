// Package fake is a runtime.Runtime in memory, for tests of the code above it.
// No program has it. It passes runtime/conformance, starts no process and opens
// no socket, so it works in a testing/synctest bubble. Only sandboxes are real files.
//
// A Host stands for the operating system and the keeper, and outlives each
// Runtime that is opened on it. A unit's command is a script of the conformance
// puppet's steps, such as "trap 5; say ready; sleep", which a goroutine performs.
package fake

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"tasklet/runtime"
)

// Host is a machine's units and processes.
type Host struct {
	// OS is what Info says. Set it while no runtime is open.
	OS string

	// mu guards the rest, and all of each unit and process.
	mu        sync.Mutex
	bootID    string
	units     map[runtime.ID]*unit
	processes map[int]*process
	lastPID   int
	networks  int
	runs      []runtime.Launch

	// hints is the channel of the runtime that was opened last.
	hints     chan runtime.Hint
	intercept Interceptor
}

type unit struct {
	runtime.Unit
	// launch has the limits that are in force.
	launch    runtime.Launch
	pod       runtime.Pod
	main      *process
	processes map[*process]bool
	console   *console
	ports     map[uint16]bool
	signals   []string
	// stopping lets the other processes outlive the main one.
	stopping bool
	// deadline is the timer of its time limit or its grace period, and overdue is true once the former has fired.
	deadline *time.Timer
	overdue  bool
	oom      *runtime.OOM
	// spent is what its processes that have ended used. It can be read until the unit is released.
	spent    runtime.Stats
	released bool
	// ended is closed when the unit has its outcome.
	ended chan struct{}
}

// NewHost returns a machine with nothing on it.
func NewHost() *Host {
	return &Host{OS: "linux", bootID: rand.Text(), units: map[runtime.ID]*unit{}, processes: map[int]*process{}}
}

// add needs h.mu.
func (h *Host) add(record runtime.Unit) *unit {
	u := &unit{Unit: record, processes: map[*process]bool{}, ports: map[uint16]bool{}, ended: make(chan struct{})}
	h.units[u.ID] = u
	return u
}

// running needs h.mu.
func (h *Host) running(id runtime.ID) (*unit, error) {
	switch u := h.units[id]; {
	case u == nil:
		return nil, runtime.ErrNotFound
	case u.Phase() != runtime.Running:
		return nil, runtime.ErrNotRunning
	default:
		return u, nil
	}
}

// finish writes the outcome, unless there is one. It needs h.mu.
func (h *Host) finish(u *unit, outcome runtime.Outcome) {
	if u.Outcome != nil {
		return
	}
	outcome.FinishedAt = time.Now()
	u.Outcome = &outcome
	h.signalAll(u, sigkill)
	if u.console != nil {
		u.console.close()
	}
	close(u.ended)
	select {
	case h.hints <- runtime.Hint{ID: u.ID}:
	default:
	}
}

// newAddresses needs h.mu.
func (h *Host) newAddresses(pod runtime.Pod) []string {
	if pod.HostNetwork {
		return nil
	}
	h.networks++
	return []string{fmt.Sprintf("10.88.%d.%d", h.networks/256, h.networks%256)}
}

// End gives a running unit an outcome, as if its main process had ended so.
func (h *Host) End(id runtime.ID, outcome runtime.Outcome) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	u, err := h.running(id)
	if err == nil {
		h.finish(u, outcome)
	}
	return err
}

// Damage makes the spec of a unit unreadable.
func (h *Host) Damage(id runtime.ID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.units[id].Spec = nil
	h.units[id].Damage = "the spec has a wrong checksum"
}

// LoseHints drops all hints until the next Open.
func (h *Host) LoseHints() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hints = nil
}

// Reboot ends every process and loses every record. Files stay.
func (h *Host) Reboot() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hints = nil
	for _, u := range h.units {
		h.finish(u, runtime.Outcome{})
	}
	clear(h.units)
	h.bootID = rand.Text()
}

// Units returns what a listing would, in the order of the IDs.
func (h *Host) Units() (units []runtime.Unit) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(h.units)) {
		units = append(units, h.units[id].Unit)
	}
	return units
}

// Runs has the launch of each main process that has ever run, oldest first.
func (h *Host) Runs() []runtime.Launch {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.runs)
}

// Signals names those that Stop and Signal have sent to a unit that is on record.
func (h *Host) Signals(id runtime.ID) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.units[id].signals)
}

// Limits are those in force for a unit that is on record.
func (h *Host) Limits(id runtime.ID) runtime.Limits {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.units[id].launch.Limits
}

// Pod is what a pod that is on record was opened with.
func (h *Host) Pod(id runtime.ID) runtime.Pod {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.units[id].pod
}

// Alive reports whether a process runs.
func (h *Host) Alive(pid int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.processes[pid] != nil
}
