package agent

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"github.com/moby/sys/atomicwriter"

	"tasklet/runtime"
	"tasklet/server/model"
)

var nodeUnit = runtime.HashID(runtime.KindNode, "")

// identify finds the node's ID. Its unit keeps it when the data folder is lost,
// and the file when the host reboots.
func (a *Agent) identify(ctx context.Context, units []runtime.Unit) error {
	path := filepath.Join(a.config.DataDir, "node.json")
	text, _ := os.ReadFile(path)
	saved, _ := model.DecodeNodeNotes(text)
	if i := slices.IndexFunc(units, func(u runtime.Unit) bool { return u.ID == nodeUnit }); i >= 0 {
		a.nodeNotes, _ = model.DecodeNodeNotes(units[i].Notes)
	}
	a.nodeNotes.ID = cmp.Or(a.nodeNotes.ID, saved.ID, uuid.NewString())
	a.node.ID = a.nodeNotes.ID
	if err := a.saveNodeNotes(ctx, a.nodeNotes); err != nil {
		return fmt.Errorf("cannot write the node's record: %w", err)
	}
	if saved.ID != a.node.ID {
		text, err := model.NodeNotes{ID: a.node.ID}.Encode()
		if err = cmp.Or(err, writeFile(path, text)); err != nil {
			slog.Warn("the node will have a new ID after a reboot", "error", err)
		}
	}
	return nil
}

func (a *Agent) saveNodeNotes(ctx context.Context, notes model.NodeNotes) error {
	text, err := notes.Encode()
	if err == nil {
		err = a.putGroup(ctx, runtime.Definition{ID: nodeUnit, Kind: runtime.KindNode, Notes: text})
	}
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.nodeNotes = notes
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
	if err := os.MkdirAll(filepath.Dir(path), 0o711); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, text, 0o600)
}
