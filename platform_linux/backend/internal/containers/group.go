//go:build linux

package containers

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

// openFile is written last in the folder of a group's pod.
const openFile = "open.json"

type openPod struct {
	Version   int      `json:"version"`
	Addresses []string `json:"addresses"`
}

// OpenShared opens a group's pod, unless a member has, and returns its addresses.
func (m *Manager) OpenShared(ctx context.Context, group runtime.Group) ([]string, error) {
	done, err := m.turns.Lock(ctx, group.ID)
	if err != nil {
		return nil, err
	}
	defer done()
	shared := m.Pod(group.ID)
	path := filepath.Join(shared.Dir, openFile)
	open := openPod{Version: 1}
	if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &open) == nil {
		return open.Addresses, nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) { // members may be using it
		return nil, err
	}
	if open.Addresses, err = shared.Open(ctx, group.Pod); err != nil {
		return nil, err
	}
	defer crashpoint.Around(crashpoint.WriteFile, "shared pod")()
	text, err := json.Marshal(open)
	if err != nil {
		return open.Addresses, err
	}
	return open.Addresses, os.WriteFile(path, text, 0o600)
}
