// Package record is the stored format of a unit, on any Store.
//
// taskletd, the keeper and Windows's supervisors all link it. It touches only the
// Store that it is given.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"tasklet/runtime"
)

const (
	keyHeader  Key = "header"
	keyNotes   Key = "notes"
	keyProcess Key = "process"
	keyOutcome Key = "outcome"
	keyStop    Key = "stop"
	keyExecs   Key = "execs"
	keyReport  Key = "report"
	keyOverdue Key = "overdue"
)

func keySpec(part int) Key { return Key("spec." + strconv.Itoa(part)) }

// header is written last: a record without one was never finished.
type header struct {
	Kind      runtime.Kind `json:"kind"`
	Parent    runtime.ID   `json:"parent,omitempty"`
	Workload  string       `json:"workload,omitempty"`
	SpecParts int          `json:"specParts"`
}

// Process identifies a unit's main process. The keeper writes it before
// anything runs, as its claim on the one launch, and again with StartedAt.
type Process struct {
	// PID is 0 in a claim made before the process exists.
	PID int `json:"pid"`
	// Birth is the OS's start time, which tells the process from a later one
	// with its PID.
	Birth     uint64    `json:"birth"`
	Workload  string    `json:"workload,omitempty"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	// Container is nil for a process on the host's own files.
	Container *Container `json:"container,omitempty"`
	// Console and Addresses are those of such a process, if it has any.
	Console   *Console `json:"console,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
	// Account is whom such a process runs as on Windows. Empty means the daemon's account.
	Account string `json:"account,omitempty"`
	// Grace is the launch's.
	Grace time.Duration `json:"grace,omitempty"`
	// StopSignal is for a process without an image. Zero means SIGTERM.
	StopSignal int `json:"stopSignal,omitempty"`
	// SurviveOOM is the launch's.
	SurviveOOM bool `json:"surviveOOM,omitempty"`
	// Exit is set once the process has exited. The outcome may come much later, when
	// the unit's other processes have had their grace period.
	Exit *runtime.Exit `json:"exit,omitempty"`
	// MaxTime is the launch's.
	MaxTime time.Duration `json:"maxTime,omitempty"`
	// Launcher is set in a claim whose launch goes on if the keeper dies.
	Launcher *Launcher `json:"launcher,omitempty"`
}

// Stop tells the keeper that a unit is being stopped. The daemon writes it before it signals anything.
type Stop struct {
	// Forced is true once the grace period is over.
	Forced bool `json:"forced,omitempty"`
	// Deadline, if set, is when the keeper ends the grace period by itself.
	Deadline time.Time `json:"deadline,omitzero"`
}

// Over reports whether the grace period has ended.
func (s Stop) Over(now time.Time) bool {
	return s.Forced || !s.Deadline.IsZero() && !now.Before(s.Deadline)
}

// Console is a unit's streams.
type Console struct {
	runtime.Console
	// Dir is where a keeper finds them again.
	Dir string `json:"dir,omitempty"`
}

// Streams is the console of a process or a container, or nil. So may p be.
func (p *Process) Streams() *Console {
	switch {
	case p == nil:
		return nil
	case p.Container != nil && p.Container.Console != nil:
		return &Console{Console: *p.Container.Console, Dir: p.Container.Bundle}
	default:
		return p.Console
	}
}

// Container is what the keeper, and any later daemon, must know of a container.
type Container struct {
	// Bundle is its folder, and Runtime the OCI runtime with its global flags.
	Bundle  string   `json:"bundle"`
	Runtime []string `json:"runtime"`
	// Leaf is the cgroup of the processes, if that is beneath the workload's.
	Leaf       string           `json:"leaf,omitempty"`
	StopSignal int              `json:"stopSignal"`
	MainOnly   bool             `json:"mainOnly,omitempty"`
	Init       bool             `json:"init,omitempty"`
	Console    *runtime.Console `json:"console,omitempty"`
	Addresses  []string         `json:"addresses,omitempty"`
	// Poststop is true if its spec has hooks that run when it is deleted.
	Poststop bool `json:"poststop,omitempty"`
}

// Record is what could be read of a unit.
type Record struct {
	runtime.Unit
	// Process is nil before the launch, or if Untracked.
	Process *Process
	// Untracked is true if the record cannot say whether a process was started.
	Untracked bool
}

// Container is nil unless the unit was launched as one.
func (r Record) Container() *Container {
	if r.Process == nil {
		return nil
	}
	return r.Process.Container
}

// Table reads and writes records.
type Table struct{ Store Store }

// Create writes a record, unless it has a whole one.
func (t Table) Create(def runtime.Definition, workload string) error {
	if _, err := load[header](t, def.ID, keyHeader); err == nil {
		return nil
	}
	if err := t.Store.Make(def.ID); err != nil {
		return err
	}
	head := header{Kind: def.Kind, Parent: def.Parent, Workload: workload}
	for part := range slices.Chunk(def.Spec, maxPayload) {
		if err := t.Store.Put(def.ID, keySpec(head.SpecParts), seal(part)); err != nil {
			return err
		}
		head.SpecParts++
	}
	if err := t.SetNotes(def.ID, def.Notes); err != nil {
		return err
	}
	return save(t, def.ID, keyHeader, head)
}

// SetNotes replaces the notes.
func (t Table) SetNotes(id runtime.ID, notes []byte) error {
	if len(notes) > runtime.MaxNotesBytes {
		return fmt.Errorf("notes of %d bytes are over the limit of %d", len(notes), runtime.MaxNotesBytes)
	}
	return t.Store.Put(id, keyNotes, seal(notes))
}

// Process gives ErrNoValue if no launch was claimed.
func (t Table) Process(id runtime.ID) (*Process, error) { return load[Process](t, id, keyProcess) }

// SetProcess replaces the process.
func (t Table) SetProcess(id runtime.ID, p Process) error { return save(t, id, keyProcess, p) }

// Stop gives ErrNoValue if the unit has not been told to stop.
func (t Table) Stop(id runtime.ID) (*Stop, error) { return load[Stop](t, id, keyStop) }

// SetStop replaces the stop.
func (t Table) SetStop(id runtime.ID, stop Stop) error { return save(t, id, keyStop, stop) }

// SetOverdue notes that the keeper is about to kill the unit at its MaxTime.
func (t Table) SetOverdue(id runtime.ID) error { return t.Store.Put(id, keyOverdue, seal(nil)) }

// Overdue reports whether SetOverdue was called.
func (t Table) Overdue(id runtime.ID) bool {
	_, err := t.get(id, keyOverdue)
	return err == nil
}

// Outcome gives ErrNoValue if the unit has not ended.
func (t Table) Outcome(id runtime.ID) (*runtime.Outcome, error) {
	return load[runtime.Outcome](t, id, keyOutcome)
}

// SetOutcome writes the outcome, unless there is one.
func (t Table) SetOutcome(id runtime.ID, outcome runtime.Outcome) error {
	if _, err := t.Outcome(id); !errors.Is(err, ErrNoValue) && !errors.Is(err, ErrDamaged) {
		return err
	}
	return save(t, id, keyOutcome, outcome)
}

// Read returns as much of a record as is whole. It fails only if the record is
// absent or the store does.
func (t Table) Read(id runtime.ID) (Record, error) { return t.read(id, true) }

// ReadState is Read without the server's spec and notes.
func (t Table) ReadState(id runtime.ID) (Record, error) { return t.read(id, false) }

func (t Table) read(id runtime.ID, whole bool) (Record, error) {
	var rec Record
	var read faults
	rec.ID = id

	// The keeper writes the process and then the outcome, so in this order no
	// outcome is seen with an older process.
	outcome, err := t.Outcome(id)
	rec.Outcome = outcome
	if read.optional(keyOutcome, err) {
		rec.Untracked = true
	}
	if rec.Process, err = t.Process(id); read.optional(keyProcess, err) {
		rec.Untracked = true
	}
	if p := rec.Process; p != nil {
		rec.Claimed = true
		rec.PID = p.PID
		rec.StartedAt = p.StartedAt
		rec.Workload = p.Workload
		rec.Addresses = p.Addresses
	}
	if c := rec.Container(); c != nil {
		rec.Addresses = c.Addresses
	}

	head, err := load[header](t, id, keyHeader)
	rec.Incomplete = errors.Is(err, ErrNoValue) && rec.Process == nil && rec.Outcome == nil && !rec.Untracked
	if !read.required(keyHeader, err) {
		rec.Kind = head.Kind
		rec.Parent = head.Parent
		rec.Workload = head.Workload
		if whole {
			rec.Spec = t.readSpec(id, head.SpecParts, &read)
		}
	}
	if whole {
		rec.Notes, err = t.get(id, keyNotes)
		read.required(keyNotes, err)
	}
	if !rec.Incomplete {
		rec.Damage = strings.Join(read.damage, "; ")
	}
	return rec, read.failure
}

func (t Table) readSpec(id runtime.ID, parts int, read *faults) []byte {
	var spec []byte
	for i := range parts {
		part, err := t.get(id, keySpec(i))
		if read.required(keySpec(i), err) {
			return nil
		}
		spec = append(spec, part...)
	}
	return spec
}

// faults sorts the errors of one Read into damage and failure of the store.
type faults struct {
	damage  []string
	failure error
}

// required reports whether err is a fault.
func (f *faults) required(key Key, err error) bool {
	if errors.Is(err, ErrDamaged) || errors.Is(err, ErrNoValue) {
		f.damage = append(f.damage, fmt.Sprintf("%s: %v", key, err))
	} else if f.failure == nil {
		f.failure = err
	}
	return err != nil
}

func (f *faults) optional(key Key, err error) bool {
	return !errors.Is(err, ErrNoValue) && f.required(key, err)
}

func (t Table) get(id runtime.ID, key Key) ([]byte, error) {
	value, err := t.Store.Get(id, key)
	if err != nil {
		return nil, err
	}
	return unseal(value)
}

type structured interface {
	header | Process | Report | Stop | Execs | runtime.Outcome
}

func load[T structured](t Table, id runtime.ID, key Key) (*T, error) {
	payload, err := t.get(id, key)
	if err != nil {
		return nil, err
	}
	var value T
	if err := json.Unmarshal(payload, &value); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return &value, nil
}

func save[T structured](t Table, id runtime.ID, key Key, value T) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return t.Store.Put(id, key, seal(payload))
}
