package history

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

const (
	journalPrefix = "journal-"
	// fullSuffix marks a journal that takes no more results, and waits for its checkpoint.
	fullSuffix = ".full"
	// journalBytes is the size at which a journal is full. After a reboot, up to two are read before the daemon serves.
	journalBytes = 4 << 20
)

// Journal makes results outlast a power cut. To sync each one's file and folders would
// take several writes of the disk for each task. The journal takes one for all the results
// that came while the last was under way. When it is full, a checkpoint syncs the Store and removes it.
//
// A journal is named after its boot. Only those of other boots can have what the Store lacks.
type Journal struct {
	store Store
	path  string
	work  sync.WaitGroup

	mu sync.Mutex
	// next is nil unless results wait for the writer.
	next          *batch
	writing       bool
	checkpointing bool
}

type batch struct {
	lines []byte
	done  chan struct{}
}

// OpenJournal first restores the results that the end of an earlier boot may have taken.
func (s Store) OpenJournal(bootID string) *Journal {
	own := journalPrefix + string(runtime.HashID(runtime.KindNode, bootID))
	j := &Journal{store: s, path: filepath.Join(s.Dir, own)}
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), journalPrefix) || strings.HasPrefix(entry.Name(), own) {
			continue
		}
		path := filepath.Join(s.Dir, entry.Name())
		if keys, err := j.replay(path); err != nil {
			slog.Warn("cannot restore the results of an earlier boot", "error", err)
		} else {
			j.work.Go(func() { j.retire(path, keys) })
		}
	}
	return j
}

// Close waits for the disk. Commit may not follow.
func (j *Journal) Close() { j.work.Wait() }

// Commit returns a channel that is closed once ended tasks are on the disk, or that has
// failed. A failure is only logged, since a full disk must not hide a task's end.
func (j *Journal) Commit(tasks ...*pb.Task) <-chan struct{} {
	var lines []byte
	for _, task := range tasks {
		if line, err := encode(task); err == nil { // Otherwise Put fails too, and says why.
			lines = append(lines, line...)
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.next == nil {
		// The batch before may have been cut short in the middle of a line.
		j.next = &batch{lines: []byte{'\n'}, done: make(chan struct{})}
	}
	j.next.lines = append(j.next.lines, lines...)
	if !j.writing {
		j.writing = true
		j.work.Go(j.writeBatches)
	}
	return j.next.done
}

func (j *Journal) writeBatches() {
	for b := j.takeBatch(); b != nil; b = j.takeBatch() {
		size, err := j.append(b.lines)
		close(b.done)
		if err != nil {
			slog.Warn("a power cut could lose the last results", "error", err)
		} else if size >= journalBytes {
			j.beginCheckpoint()
		}
	}
}

func (j *Journal) takeBatch() *batch {
	j.mu.Lock()
	defer j.mu.Unlock()
	b := j.next
	j.next = nil
	j.writing = b != nil
	return b
}

// append opens the journal anew each time, so that one that was deleted is made again.
func (j *Journal) append(lines []byte) (size int64, err error) {
	defer crashpoint.Around(crashpoint.WriteFile, "history journal")()
	if err := j.store.makeDir(j.store.Dir); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if before.Size() == 0 { // The file is new, and so may its folder be.
		if err := errors.Join(syncNames(j.store.Dir), syncNames(filepath.Dir(j.store.Dir))); err != nil {
			return 0, err
		}
	}
	if _, err := file.Write(lines); err != nil {
		return 0, err
	}
	return before.Size() + int64(len(lines)), file.Sync()
}

// beginCheckpoint sets the journal aside. If the last full one is still there, this one grows until that has gone.
func (j *Journal) beginCheckpoint() {
	j.mu.Lock()
	busy := j.checkpointing
	j.checkpointing = true
	j.mu.Unlock()
	if busy {
		return
	}
	full := j.path + fullSuffix
	if _, err := os.Lstat(full); errors.Is(err, fs.ErrNotExist) {
		_ = os.Rename(j.path, full) // If this fails, so does the replay.
	}
	j.work.Go(func() {
		if keys, err := j.replay(full); err != nil {
			slog.Warn("cannot empty the journal of results", "error", err)
		} else {
			j.retire(full, keys)
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		j.checkpointing = false
	})
}

// replay stores each result of a journal that the Store lacks, and returns the keys of all.
func (j *Journal) replay(path string) (keys []Key, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(text) {
		task, err := decode(line)
		if err != nil { // It is empty, or its write was cut short and so never reported.
			continue
		}
		key := keyOfTask(task)
		keys = append(keys, key)
		if stored, err := j.store.put(task); err != nil {
			return nil, err
		} else if stored { // It may have expired once already, so it must not pass for new.
			_ = os.Chtimes(j.store.dir(key), time.Time{}, task.GetFinishTime().AsTime())
		}
	}
	return keys, nil
}

// retire removes a journal that has been replayed, once its results are on the disk without it.
func (j *Journal) retire(path string, keys []Key) {
	err := j.store.sync(keys)
	if err == nil {
		err = os.Remove(path)
	}
	if err != nil {
		slog.Warn("cannot remove a journal of results", "error", err)
	}
}
