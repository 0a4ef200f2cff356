// Package history keeps the result of the last task of each ID on disk. It is
// found by path, so it costs no memory and nothing at start-up.
//
// A result is in a synced journal before anyone is told of it, so a power cut loses none that was reported.
//
// It runs in taskletd, and touches only its own folder in the data folder.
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
	"tasklet/runtime/redact"
	"tasklet/runtime/wait"
	"tasklet/server/model"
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
	task, err := decode(text)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	redactURLs(task)
	return task, nil
}

func decode(text []byte) (*pb.Task, error) {
	var saved result
	if err := json.Unmarshal(text, &saved); err != nil {
		return nil, err
	} else if saved.Version != formatVersion {
		return nil, fmt.Errorf("format %d is not known to this release", saved.Version)
	}
	task := &pb.Task{}
	return task, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(saved.Task, task)
}

// encode gives one line.
func encode(task *pb.Task) ([]byte, error) {
	encoded, err := protojson.Marshal(task)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(result{Version: formatVersion, Task: encoded})
	return append(text, '\n'), err
}

// Has reports, without reading it, whether a result was stored since a task was created.
func (s Store) Has(key Key, created time.Time) bool {
	info, err := os.Stat(filepath.Join(s.dir(key), resultFile))
	return err == nil && !info.ModTime().Before(created)
}

// redactURLs is for results that were stored with their URLs whole.
func redactURLs(task *pb.Task) {
	model.RedactURLs(task.GetSpec())
	for _, status := range append([]*pb.Status{task.GetStatus()}, task.GetTimeline()...) {
		if status != nil {
			status.Message = redact.Text(status.GetMessage())
		}
	}
}

// Put stores an ended task, unless it or a later one of its ID is there. It does
// not wait for the disk, which is the Journal's job.
func (s Store) Put(task *pb.Task) error {
	_, err := s.put(task)
	return err
}

// putting keeps a checkpoint of the journal from replacing a later result that is being stored.
var putting wait.KeyedMutex[string]

func (s Store) put(task *pb.Task) (stored bool, err error) {
	key := keyOfTask(task)
	unlock, _ := putting.Lock(context.Background(), s.dir(key))
	defer unlock()
	if old, err := s.Get(key); err == nil && !old.GetCreateTime().AsTime().Before(task.GetCreateTime().AsTime()) {
		return false, nil
	}
	text, err := encode(task)
	if err != nil {
		return false, err
	}
	if err := s.makeDir(s.dir(key)); err != nil {
		return false, err
	}
	defer crashpoint.Around(crashpoint.WriteFile, "history draft")()
	// The draft is in the top folder, so that after a crash the next daemon can find
	// and remove it without reading every folder.
	draft := filepath.Join(s.Dir, ".tmp-"+task.GetIncarnation()+".json")
	if err := os.WriteFile(draft, text, 0o600); err != nil {
		_ = os.Remove(draft)
		return false, err
	}
	// The file's time is for Has. The kernel's own clock for files lags by milliseconds, which is a short task's whole life.
	_ = os.Chtimes(draft, time.Time{}, task.GetCreateTime().AsTime())
	defer crashpoint.Around(crashpoint.Rename, "history")()
	return true, os.Rename(draft, filepath.Join(s.dir(key), resultFile))
}

func keyOfTask(task *pb.Task) Key { return KeyOf(task.GetFrameworkId(), task.GetSpec().GetId()) }

// makeDir lets tasks of any user pass through the data folder, but not into dir.
func (s Store) makeDir(dir string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(s.Dir), 0o711), os.MkdirAll(dir, 0o700))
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
				keys = append(keys, key)
				if len(keys) == most {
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
