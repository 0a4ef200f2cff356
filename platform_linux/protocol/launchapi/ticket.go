//go:build linux

package launchapi

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"tasklet/platform_linux/kernel/pins"
	"tasklet/platform_linux/kernel/xattr"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// Ticket comes before the plan of a unit's main process. With it, a launch outlives the keeper.
//
// The keeper sends the ticket and the plan, writes a claim that names the launcher, and
// then says go. A launcher whose keeper hangs up instead reads the record, which that keeper
// can no longer change. So the claim alone decides: with it the plan is carried out whoever
// dies, and without it nothing has run and the next keeper begins afresh.
type Ticket struct {
	Unit runtime.ID `json:"unit"`
	// RecordDir has the records. If they are in the keeper's memory, LaunchDir is set instead.
	RecordDir string    `json:"recordDir,omitempty"`
	LaunchDir LaunchDir `json:"launchDir,omitempty"`
	// Pins is empty if the process cannot be pinned.
	Pins pins.Namespace `json:"pins,omitempty"`
}

// Table has the claim and the report.
func (t Ticket) Table() record.Table {
	if t.RecordDir == "" {
		return record.Table{Store: t.LaunchDir}
	}
	return record.Table{Store: xattr.Store{Dir: t.RecordDir}}
}

// Message is a plan, or the ticket that comes before one.
type Message struct {
	Plan
	Ticket *Ticket `json:"ticket,omitempty"`
}

// LaunchDir is a record.Store in a folder, with a file for each value. Without cgroups,
// that is the only place that a launcher and two keepers can all reach.
type LaunchDir string

func (d LaunchDir) path(id runtime.ID) string { return filepath.Join(string(d), string(id)) }

// IDs implements record.Store.
func (d LaunchDir) IDs() (ids []runtime.ID, err error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		ids = append(ids, runtime.ID(entry.Name()))
	}
	return ids, err
}

// Make implements record.Store.
func (d LaunchDir) Make(id runtime.ID) error {
	// Tasks of any user must be able to pass through the run folder.
	if err := os.MkdirAll(filepath.Dir(string(d)), 0o711); err != nil {
		return err
	}
	return os.MkdirAll(d.path(id), 0o700)
}

// Get implements record.Store.
func (d LaunchDir) Get(id runtime.ID, key record.Key) ([]byte, error) {
	value, err := os.ReadFile(filepath.Join(d.path(id), string(key)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, record.ErrNoValue
	}
	return value, err
}

// Put implements record.Store.
func (d LaunchDir) Put(id runtime.ID, key record.Key, value []byte) error {
	path := filepath.Join(d.path(id), string(key))
	if err := os.WriteFile(path+".draft", value, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".draft", path)
}

// Remove implements record.Store.
func (d LaunchDir) Remove(id runtime.ID) error { return os.RemoveAll(d.path(id)) }
