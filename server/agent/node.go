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

// nodeRecord is the node's own unit: its ID, any drain, and the frameworks that
// it has torn down. Its fields change only under both adminMu and mu.
type nodeRecord struct {
	*core

	info  model.Node
	notes model.NodeNotes
}

var nodeUnit = runtime.HashID(runtime.KindNode, "")

// restore finds the node's ID and any drain, or makes up an ID. Its unit keeps them
// when the data folder is lost, and the file when the host reboots.
func (n *nodeRecord) restore(ctx context.Context, units []runtime.Unit) error {
	text, _ := os.ReadFile(n.file())
	notes, _ := model.DecodeNodeNotes(text)
	if i := slices.IndexFunc(units, func(u runtime.Unit) bool { return u.ID == nodeUnit }); i >= 0 {
		if recorded, err := model.DecodeNodeNotes(units[i].Notes); err == nil {
			notes = recorded
		}
	}
	notes.ID = cmp.Or(notes.ID, uuid.NewString())
	if err := n.saveRecord(ctx, notes); err != nil {
		return fmt.Errorf("cannot write the node's record: %w", err)
	}
	n.saveFile(notes)
	return nil
}

// save writes the record, and then the file that outlives a reboot. The caller must hold adminMu.
func (n *nodeRecord) save(notes model.NodeNotes) error {
	if err := n.saveRecord(n.ctx, notes); err != nil {
		return unavailable("write the node's record", err)
	}
	n.saveFile(notes)
	return nil
}

// saveRecord writes the notes, and then shows them.
func (n *nodeRecord) saveRecord(ctx context.Context, notes model.NodeNotes) error {
	text, err := notes.Encode()
	if err == nil {
		err = n.putRecord(ctx, runtime.Definition{ID: nodeUnit, Kind: runtime.KindNode, Notes: text})
	}
	if err == nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.notes = notes
		n.info.ID = notes.ID
	}
	return err
}

func (n *nodeRecord) file() string { return filepath.Join(n.config.DataDir, "node.json") }

func (n *nodeRecord) saveFile(notes model.NodeNotes) {
	text, err := model.NodeNotes{ID: notes.ID, Drain: notes.Drain}.Encode()
	if saved, _ := os.ReadFile(n.file()); err == nil && !slices.Equal(saved, text) {
		err = writeFile(n.file(), text)
	}
	if err != nil {
		slog.Warn("the node's ID, and whether it is drained, will not outlive a reboot", "error", err)
	}
}

// launchOf translates a task of the Task API for the runtime.
func (n *nodeRecord) launchOf(t *task) runtime.Launch {
	n.mu.Lock()
	node := n.info
	n.mu.Unlock()
	return node.Launch(t.Unit, t.Accepted)
}

// putRecord writes the record of a unit that is nothing but notes, whatever was there.
func (c *core) putRecord(ctx context.Context, def runtime.Definition) error {
	if err := c.rt.Create(ctx, def); err != nil {
		return err
	}
	return c.rt.SetNotes(ctx, def.ID, def.Notes)
}

func writeFile(path string, text []byte) error {
	defer crashpoint.Around(crashpoint.WriteFile, "node or framework")()
	if err := os.MkdirAll(filepath.Dir(path), 0o711); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, text, 0o600)
}

// removeDrafts removes the temporary files that a crash in writeFile or in the history's Put left.
func removeDrafts(dirs ...string) {
	for _, dir := range dirs {
		drafts, _ := fs.Glob(os.DirFS(dir), ".tmp-*.json*")
		for _, draft := range drafts {
			_ = os.Remove(filepath.Join(dir, draft))
		}
	}
}
