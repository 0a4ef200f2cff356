// Package runtime defines the layer that runs units on an operating system. It
// knows nothing of Mesos or Kubernetes.
//
// A unit is a task, a pod, a framework or the node. Its record says what it is,
// and outlives the daemon. Its workload is the cgroup, slice or job that has its
// processes. Every process of tasklet links this package, so it has only types and
// interfaces, and touches nothing by itself.
package runtime

import (
	"context"
	"errors"
	"time"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrNotFound   = errors.New("no such unit")
	ErrNotRunning = errors.New("the unit is not running")
)

// Runtime runs units. It keeps nothing that List cannot find again after a
// crash, and every call is safe to repeat.
type Runtime interface {
	Info() Info

	// List returns every unit: those with a record, damaged or not, and
	// workloads that have lost theirs.
	List(ctx context.Context) ([]Unit, error)
	// Inspect returns one unit. Like List it only reads: it takes hold of
	// nothing, ends nothing, and writes to no record.
	Inspect(ctx context.Context, id ID) (Unit, error)
	// Adopt takes charge of units that List or Inspect has just returned. Call it
	// with every such result before acting on it. It takes hold of whatever keeps
	// a running unit's exit status and output if the keeper dies, has the outcome
	// of an unnoticed exit recorded, and lets go of units that have ended.
	//
	// It returns the units as they are then, without those that have gone. The
	// first call must have a whole listing, since it also ends the execs that an
	// earlier daemon left.
	Adopt(ctx context.Context, units []Unit) ([]Unit, error)
	// Hints names units that may have changed. Hints can be lost.
	Hints() <-chan Hint

	// Create writes a unit's record, unless it has a whole one. Nothing runs.
	Create(ctx context.Context, def Definition) error
	// SetNotes replaces a unit's notes atomically.
	SetNotes(ctx context.Context, id ID, notes []byte) error

	// Start makes a unit's workload and runs its process, at most once however
	// often it is called. A process that cannot be run is not an error but an
	// Outcome; after an error, call again.
	Start(ctx context.Context, id ID, launch Launch) error
	// Stop asks every process of a unit to end, or ends them. Once it has been
	// asked, a unit runs until its last process has gone, and not only its main
	// one. A unit that has not started never will. One whose main process has
	// exited gives ErrNotRunning.
	Stop(ctx context.Context, id ID, how StopMode) error
	// SetDeadline begins a stop without a signal, or moves the end of its grace period.
	// All that is left of the unit at that time is killed, with or without a daemon.
	SetDeadline(ctx context.Context, id ID, at time.Time) error
	// Update replaces the limits of a running unit.
	Update(ctx context.Context, id ID, limits Limits) error
	// UpdateOOMScore ranks a running unit among those that the OS kills when it
	// runs out of memory, by whether it is within its request now.
	UpdateOOMScore(ctx context.Context, id ID, limits Limits) error
	Stats(ctx context.Context, id ID) (Stats, error)
	// FinalStats measures a unit that has ended, until it is released. Only the
	// totals and peaks mean anything. It fails where the OS has not kept them.
	FinalStats(ctx context.Context, id ID) (Stats, error)
	Sessions

	// Release ends and removes all of a unit but its record.
	Release(ctx context.Context, id ID) error
	// Destroy removes whatever there is of a unit.
	Destroy(ctx context.Context, id ID) error

	// Close lets go of the runtime. Units go on.
	Close() error
}

// Info describes a runtime and its host.
type Info struct {
	OS     string
	Driver string
	BootID string
	// EnforcesLimits is false where they are only counted.
	EnforcesLimits bool
	// SandboxPath is where a container finds its Launch's Sandbox.
	SandboxPath string
	// SELinux is true if the host has it turned on, enforcing or not.
	SELinux bool

	CPUs        int
	MemoryBytes uint64
	DiskBytes   uint64
}

// Hint names a unit to inspect. With no ID it asks for a listing.
type Hint struct{ ID ID }

// StopMode says how a unit is stopped.
type StopMode int

// The stop modes. On Linux they are SIGTERM and SIGKILL.
const (
	Graceful StopMode = iota
	Forced
)
