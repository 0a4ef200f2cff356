// Package history keeps the result of the last task of each ID on disk. It is
// found by path, so it costs no memory and nothing at start-up.
package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

const (
	formatVersion = 1
	resultFile    = "result.json"
	// shardDigits of a key name its folder, so that a page reads few names.
	shardDigits = 2
)

// Key stands for a framework's task ID, and is safe in a path.
type Key string

// KeyOf returns the key of a task ID.
func KeyOf(framework, task string) Key {
	return Key(runtime.HashID(runtime.KindTask, framework+"/"+task))
}

// Valid reports whether KeyOf could have made k.
func (k Key) Valid() bool { return runtime.ID(k).Valid() }

// Store is the history in a folder.
type Store struct{ Dir string }

type result struct {
	Version int             `json:"version"`
	Task    json.RawMessage `json:"task"`
}

func (s Store) dir(key Key) string {
	return filepath.Join(s.Dir, string(key[:shardDigits]), string(key))
}

// Get gives fs.ErrNotExist if there is no result.
func (s Store) Get(key Key) (*pb.Task, error) {
	path := filepath.Join(s.dir(key), resultFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var stored result
	task := &pb.Task{}
	if err = json.Unmarshal(text, &stored); err == nil && stored.Version != formatVersion {
		err = fmt.Errorf("format %d is not known to this release", stored.Version)
	}
	if err == nil {
		err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(stored.Task, task)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return task, nil
}

// Put stores an ended task, unless it or a later one of its ID is there. It does
// not wait for the disk: a power cut can lose the last results.
func (s Store) Put(task *pb.Task) error {
	key := KeyOf(task.GetFrameworkId(), task.GetSpec().GetId())
	if old, err := s.Get(key); err == nil && !old.GetCreateTime().AsTime().Before(task.GetCreateTime().AsTime()) {
		return nil
	}
	encoded, err := protojson.Marshal(task)
	if err != nil {
		return err
	}
	text, err := json.Marshal(result{Version: formatVersion, Task: encoded})
	if err != nil {
		return err
	}
	// Tasks of any user must be able to pass through the data folder.
	if err := errors.Join(os.MkdirAll(filepath.Dir(s.Dir), 0o711), os.MkdirAll(s.dir(key), 0o700)); err != nil {
		return err
	}
	defer crashpoint.Around(crashpoint.WriteFile, "history draft")()
	// At the top, where the next daemon can find it without reading every folder.
	draft := filepath.Join(s.Dir, ".tmp-"+task.GetIncarnation()+".json")
	if err := os.WriteFile(draft, append(text, '\n'), 0o600); err != nil {
		_ = os.Remove(draft)
		return err
	}
	defer crashpoint.Around(crashpoint.Rename, "history")()
	return os.Rename(draft, filepath.Join(s.dir(key), resultFile))
}

// KeysAfter returns, in order, the first keys that are greater than after.
func (s Store) KeysAfter(after Key, most int) ([]Key, error) {
	shards, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var keys []Key
	for _, shard := range shards {
		if !shard.IsDir() || Key(shard.Name()) < after[:min(shardDigits, len(after))] {
			continue
		}
		entries, err := os.ReadDir(filepath.Join(s.Dir, shard.Name()))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if key := Key(entry.Name()); key > after && key.Valid() {
				if keys = append(keys, key); len(keys) == most {
					return keys, nil
				}
			}
		}
	}
	return keys, err
}

// Expire removes the results that were written before cutoff and are not in use.
func (s Store) Expire(ctx context.Context, cutoff time.Time, inUse func(Key) bool) (removed int, err error) {
	const batch = 4096
	for after := Key(""); ctx.Err() == nil; {
		keys, err := s.KeysAfter(after, batch)
		if len(keys) == 0 {
			return removed, err
		}
		for _, key := range keys {
			// The folder's time is that of the result's renaming, and it has one even when empty.
			if info, err := os.Lstat(s.dir(key)); err == nil && info.ModTime().Before(cutoff) && !inUse(key) && os.RemoveAll(s.dir(key)) == nil {
				removed++
			}
		}
		after = keys[len(keys)-1]
	}
	return removed, ctx.Err()
}
