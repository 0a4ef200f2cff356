package runtime

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"
)

const idBytes, longIDBytes = 12, 32

// ID names a unit. It is never made of users' text, so it is safe in a path or
// in the name of any OS object.
type ID string

// NewID returns a random ID.
func NewID() ID { return randomID(idBytes) }

// NewLongID returns a random ID of 64 hex digits, for a pod or container of Kubernetes.
// Its add-ons know a container in a cgroup's or a log's name by that form.
func NewLongID() ID { return randomID(longIDBytes) }

func randomID(bytes int) ID {
	random := make([]byte, bytes)
	_, _ = rand.Read(random) // documented never to fail
	return ID(hex.EncodeToString(random))
}

// IsLong reports whether a valid ID is from NewLongID.
func (id ID) IsLong() bool { return len(id) == 2*longIDBytes }

// Short is a valid ID cut to the usual length. It is for the names of objects that
// monitoring must not take for the container itself.
func (id ID) Short() ID { return id[:2*idBytes] }

// HashID returns the same ID for the same kind and name.
func HashID(kind Kind, name string) ID {
	sum := sha256.Sum256([]byte(string(kind) + "\x00" + name))
	return ID(hex.EncodeToString(sum[:idBytes]))
}

// Valid reports whether id has the form that NewID, NewLongID and HashID give.
func (id ID) Valid() bool {
	return (len(id) == 2*idBytes || id.IsLong()) && strings.Trim(string(id), "0123456789abcdef") == ""
}

// Kind says what a unit is to the server.
type Kind string

// The kinds of unit.
const (
	KindNode      Kind = "node"
	KindFramework Kind = "framework"
	KindTask      Kind = "task"
	KindPod       Kind = "pod"
)

// HasWorkload is false for kinds that only group other units.
func (k Kind) HasWorkload() bool { return k == KindTask }

// SortTasksFirst puts tasks before pods, and pods before the other units.
func SortTasksFirst(units []Unit) {
	lastToFirst := []Kind{KindFramework, KindNode, KindPod, KindTask}
	slices.SortStableFunc(units, func(a, b Unit) int {
		return slices.Index(lastToFirst, b.Kind) - slices.Index(lastToFirst, a.Kind)
	})
}

// MaxNotesBytes bounds a unit's notes, which must be replaced in one write.
const MaxNotesBytes = 60 << 10

// Definition is the server's part of a unit's record.
type Definition struct {
	ID     ID
	Kind   Kind
	Parent ID
	// Spec is written once.
	Spec  []byte
	Notes []byte
	// Placement only serves Create to name the workload.
	Placement Placement
}

// Placement says where a workload goes.
type Placement struct {
	Container bool
	// CgroupParent is for a container that is to be outside the runtime's own tree.
	CgroupParent string
}

// Unit is a record together with what the OS says of it.
type Unit struct {
	Definition
	Progress
	// Damage says what could not be read. Those parts are left empty.
	Damage string
	// Claimed is true once the keeper has taken the launch over. It then needs no daemon.
	Claimed bool
	// Incomplete marks what an interrupted Create left. Nothing ran in it.
	Incomplete bool
}

// Progress is how far a unit has come.
type Progress struct {
	// Workload names the cgroup, slice or job that holds the processes.
	Workload  string
	PID       int
	StartedAt time.Time
	// Addresses are those of a network that the unit, or its group, has to itself.
	Addresses []string
	Outcome   *Outcome
}

// Phase is a step in a unit's life. It only moves forward.
type Phase int

// The phases, in order.
const (
	Created Phase = iota
	Running
	Exited
)

// Phase derives the phase.
func (p Progress) Phase() Phase {
	switch {
	case p.Outcome != nil:
		return Exited
	case !p.StartedAt.IsZero():
		return Running
	default:
		return Created
	}
}

// Begun reports whether more has happened to a unit than its creation and Release.
func (p Progress) Begun() bool {
	return p.Phase() != Created && (p.Outcome == nil || p.Outcome.NotStarted != ReleasedUnstarted)
}

// ReleasedUnstarted is the NotStarted that Release stores, so it may not change.
const ReleasedUnstarted = "removed before it started"

// Outcome is how a unit ended. It is stored, once, in this form.
type Outcome struct {
	FinishedAt time.Time `json:"finishedAt"`
	// NotStarted says why the process never ran.
	NotStarted string `json:"notStarted,omitempty"`
	// Interrupted says why its launch failed when it may have begun to run.
	Interrupted string `json:"interrupted,omitempty"`
	// Exit is nil if the process never ran or its status could not be had.
	Exit *Exit `json:"exit,omitempty"`
	OOM  *OOM  `json:"oom,omitempty"`
	// Overdue is true if the runtime killed the unit at its launch's MaxTime.
	Overdue bool `json:"overdue,omitempty"`
}

// Exit is the status of a main process: a signal if that is not 0, else a code.
type Exit struct {
	Code       uint32 `json:"code"`
	Signal     uint32 `json:"signal,omitempty"`
	SignalName string `json:"signalName,omitempty"`
}

// OOM says that the kernel killed a process of the unit for want of memory.
type OOM struct {
	// LimitBytes is 0 without a limit, PeakBytes if the kernel does not keep it.
	LimitBytes uint64 `json:"limitBytes"`
	PeakBytes  uint64 `json:"peakBytes"`
	// OwnLimit is false if the host or an enclosing workload ran out.
	OwnLimit bool `json:"ownLimit"`
}
