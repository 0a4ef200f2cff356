package agent

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"github.com/moby/sys/atomicwriter"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/server/model"
)

var nodeUnit = runtime.HashID(runtime.KindNode, "")

// identify finds the node's ID and any drain. Its unit keeps them when the data
// folder is lost, and the file when the host reboots.
func (a *Agent) identify(ctx context.Context, units []runtime.Unit) error {
	a.removeDrafts()
	text, _ := os.ReadFile(a.nodeFile())
	notes, _ := model.DecodeNodeNotes(text)
	if i := slices.IndexFunc(units, func(u runtime.Unit) bool { return u.ID == nodeUnit }); i >= 0 {
		if recorded, err := model.DecodeNodeNotes(units[i].Notes); err == nil {
			notes = recorded
		}
	}
	notes.ID = cmp.Or(notes.ID, uuid.NewString())
	if err := a.saveNodeNotes(ctx, notes); err != nil {
		return fmt.Errorf("cannot write the node's record: %w", err)
	}
	a.saveNodeFile(notes)
	return nil
}

func (a *Agent) nodeFile() string { return filepath.Join(a.config.DataDir, "node.json") }

func (a *Agent) saveNodeFile(notes model.NodeNotes) {
	text, err := model.NodeNotes{ID: notes.ID, Drain: notes.Drain}.Encode()
	if saved, _ := os.ReadFile(a.nodeFile()); err == nil && !slices.Equal(saved, text) {
		err = writeFile(a.nodeFile(), text)
	}
	if err != nil {
		slog.Warn("the node's ID, and whether it is drained, will not outlive a reboot", "error", err)
	}
}

func (a *Agent) saveNodeNotes(ctx context.Context, notes model.NodeNotes) error {
	text, err := notes.Encode()
	if err == nil {
		err = a.putGroup(ctx, runtime.Definition{ID: nodeUnit, Kind: runtime.KindNode, Notes: text})
	}
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.nodeNotes, a.node.ID = notes, notes.ID
	}
	return err
}

// putGroup writes the record of a unit that is nothing but notes, whatever was there.
func (a *Agent) putGroup(ctx context.Context, def runtime.Definition) error {
	if err := a.rt.Create(ctx, def); err != nil {
		return err
	}
	return a.rt.SetNotes(ctx, def.ID, def.Notes)
}

func writeFile(path string, text []byte) error {
	defer crashpoint.Around(crashpoint.WriteFile, "node or framework")()
	if err := os.MkdirAll(filepath.Dir(path), 0o711); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, text, 0o600)
}

// removeDrafts removes what a crash in writeFile or in the history's Put left.
func (a *Agent) removeDrafts() {
	for _, dir := range []string{a.config.DataDir, filepath.Dir(a.frameworkFile("")), a.history.Dir} {
		drafts, _ := fs.Glob(os.DirFS(dir), ".tmp-*.json*")
		for _, draft := range drafts {
			_ = os.Remove(filepath.Join(dir, draft))
		}
	}
}
