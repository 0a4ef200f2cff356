package model

import (
	"encoding/json"
	"time"

	"tasklet/runtime"
	"tasklet/server/versioned"
)

// savedTask is a copy of an attempt's record, for the disk.
type savedTask struct {
	Unit  runtime.ID      `json:"unit"`
	Spec  json.RawMessage `json:"spec"`
	Notes json.RawMessage `json:"notes"`
}

// Save gives what must be on disk for a task that OutlivesReboot. It leaves out
// what changes often, so that the file is written about once for each attempt.
func (t *Task) Save() ([]byte, error) {
	saved := Task{Unit: t.Unit, Accepted: t.current(), Notes: Notes{Past: t.Notes.Past, Proven: t.Notes.Proven}}
	if t.Queued() {
		saved.Notes.Wait = t.Notes.Wait
	}
	def, err := saved.Definition()
	if err != nil {
		return nil, err
	}
	return versioned.Encode(savedTask{Unit: def.ID, Spec: def.Spec, Notes: def.Notes})
}

// LoadTask reads what Save gave.
func LoadTask(text []byte) (Task, error) {
	saved, err := versioned.Decode[savedTask](text)
	if err != nil {
		return Task{}, err
	}
	t := Task{Unit: saved.Unit}
	if t.Accepted, err = decodeAccepted(saved.Spec); err != nil {
		return Task{}, err
	}
	if t.Notes, err = versioned.Decode[Notes](saved.Notes); err != nil {
		return Task{}, err
	}
	return t, CheckID("task", t.Spec.GetId())
}

// AfterReboot returns the attempt that follows one from LoadTask. It goes through
// the queue with the given ticket, since the node may have come back smaller.
func (t *Task) AfterReboot(now time.Time, ticket uint64) Task {
	ended := *t
	ended.Outcome = &runtime.Outcome{FinishedAt: now, Interrupted: "the node was rebooted"}
	next := ended.successor(now, "restarting after a reboot")
	next.Notes.Wait.Ticket = ticket
	// What was fetched may not have reached the disk, so NeedsFetch must be true.
	next.Notes.Past.Fetched = ""
	return next
}
