//go:build linux

package containers

import (
	"cmp"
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
func (s *Workshop) OpenShared(ctx context.Context, group runtime.Group) ([]string, error) {
	done, err := s.turns.Take(ctx, group.ID)
	if err != nil {
		return nil, err
	}
	defer done()
	shared := s.Pod(group.ID)
	path, open := filepath.Join(shared.Dir, openFile), openPod{Version: 1}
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
	return open.Addresses, cmp.Or(err, os.WriteFile(path, text, 0o600))
}
