package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/history"
	"tasklet/server/model"
)

// savedTasks keeps a file for each task that is to come back after a reboot, which
// takes all records with it. While a task has a record, that alone counts, and the file
// follows it: it is written after the record, and removed before the record is.
type savedTasks struct {
	*core
	frameworks *Frameworks
	table      *taskTable

	// files has the hash of each file's content, under mu. It is zero if that is not known.
	files map[history.Key][sha256.Size]byte
	// turns orders the writes to one file.
	turns wait.KeyedMutex[history.Key]
}

func (s *savedTasks) dir() string { return filepath.Join(s.config.DataDir, "tasks") }

func (s *savedTasks) file(key history.Key) string { return filepath.Join(s.dir(), string(key)+".json") }

// update is sync for a change that is to hold even if the disk fails. The next change tries again.
func (s *savedTasks) update(t *task) {
	if err := s.sync(t.key); err != nil && s.ctx.Err() == nil {
		t.log().Warn("a change to a task will not outlive a reboot", "error", err)
	}
}

// wanted copies the task that a file is to have, if any. The caller must hold mu.
func (s *savedTasks) wanted(key history.Key) *model.Task {
	// A framework that can time out does not outlive a reboot itself.
	if t := s.table.latest[key]; t != nil && t.OutlivesReboot() && t.owner.Permanent() {
		return new(t.Task)
	}
	return nil
}

// sync writes or removes the file of a task ID, so that it says what the table does now.
func (s *savedTasks) sync(key history.Key) error {
	s.mu.Lock()
	_, exists := s.files[key]
	concerned := exists || s.wanted(key) != nil
	s.mu.Unlock()
	if !concerned {
		return nil
	}
	done, err := s.turns.Lock(s.ctx, key)
	if err != nil {
		return err
	}
	defer done()

	s.mu.Lock()
	t := s.wanted(key)
	before := s.files[key]
	// A kill that comes during the first write must find that there is a file, and wait for its turn.
	s.files[key] = before
	s.mu.Unlock()
	if t == nil {
		return s.remove(key)
	}
	text, err := t.Save()
	after := sha256.Sum256(text)
	if err != nil || after == before {
		return err
	}
	if err := writeFile(s.file(key), text); err != nil {
		return err
	}
	s.flushNames()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[key] = after
	return nil
}

func (s *savedTasks) remove(key history.Key) error {
	if err := os.Remove(s.file(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.flushNames()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.files, key)
	return nil
}

// flushNames has a new or removed file outlive a power cut. It fails on Windows,
// which cannot flush a folder, and whose file system journals names in order.
func (s *savedTasks) flushNames() {
	for _, path := range []string{s.dir(), s.config.DataDir} {
		if dir, err := os.Open(path); err == nil {
			_ = dir.Sync()
			_ = dir.Close()
		}
	}
}

// syncAll makes up for any write or removal that a crash came before.
func (s *savedTasks) syncAll() {
	s.mu.Lock()
	keys := slices.Collect(maps.Keys(s.files))
	for t := range s.table.live.tasks {
		if t.OutlivesReboot() {
			keys = append(keys, t.key)
		}
	}
	s.mu.Unlock()
	for _, key := range keys {
		if err := s.sync(key); err != nil {
			slog.Warn("a change to a task will not outlive a reboot", "file", s.file(key), "error", err)
		}
	}
}

// restore writes a record for each saved task that has none, and returns the listing
// with those. It comes before any unit is adopted, and after the frameworks are known.
func (s *savedTasks) restore(ctx context.Context, listed []runtime.Unit) ([]runtime.Unit, error) {
	saved := s.load()
	if len(saved) == 0 {
		return listed, nil
	}
	// A file can be behind its record by a restart, or by a kill and a new launch.
	// A damaged record may have lost all but its name.
	units := map[runtime.ID]bool{}
	keys := map[history.Key]bool{}
	for _, unit := range listed {
		if !unit.Incomplete {
			t := model.TaskOf(unit)
			units[unit.ID] = true
			keys[history.KeyOf(t.Framework, t.Spec.GetId())] = true
		}
	}
	tickets := map[runtime.ID]uint64{}
	for _, t := range saved {
		f := s.frameworks.byID[t.Framework]
		key := history.KeyOf(t.Framework, t.Spec.GetId())
		hasRecord := keys[key] || units[t.Unit] || units[model.NextUnit(t.Unit)] || units[t.Attempt.Previous]
		// An end is in the history before it is shown, and the file is removed only after that.
		hasEnded := s.table.viewOrHistory(nil, key).GetIncarnation() == string(t.Incarnation())
		if hasRecord || hasEnded || f == nil || f.TearingDown {
			continue
		}
		owner := t.Unit
		if t.Group != nil {
			owner = t.Group.ID
		}
		tickets[owner] = cmp.Or(tickets[owner], uint64(len(tickets)+1))
		next := t.AfterReboot(time.Now(), tickets[owner])
		next.Notes.Past.OutputEnd = new(s.outputEnd(&t))
		def, err := next.Definition()
		if err == nil {
			err = s.rt.Create(ctx, def)
		}
		var unit runtime.Unit
		if err == nil {
			unit, err = s.rt.Inspect(ctx, def.ID)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot write the record of %s: %w", t.Name(), err)
		}
		slog.Info("bringing a task back after a reboot", "framework", t.Framework, "task", t.Spec.GetId(), "unit", unit.ID)
		// An earlier daemon may have died while it wrote this record.
		listed = slices.DeleteFunc(listed, func(halfMade runtime.Unit) bool { return halfMade.ID == unit.ID })
		listed = append(listed, unit)
	}
	return listed, nil
}

// load reads the files, and puts the tasks that had room before those that waited for
// it, and else the oldest first. A damaged file is left for the operator to look at.
func (s *savedTasks) load() (tasks []model.Task) {
	names, _ := fs.Glob(os.DirFS(s.dir()), "[0-9a-f]*.json")
	for _, name := range names {
		key := history.Key(strings.TrimSuffix(name, ".json"))
		text, err := os.ReadFile(s.file(key))
		var t model.Task
		if err == nil {
			t, err = model.LoadTask(text)
		}
		if err == nil && (key != history.KeyOf(t.Framework, t.Spec.GetId()) || !t.Unit.Valid()) {
			err = errors.New("it is not the task that its name stands for")
		}
		if err != nil {
			slog.Warn("a saved task cannot be read; launch it again", "file", s.file(key), "error", err)
			continue
		}
		s.mu.Lock()
		s.files[key] = sha256.Sum256(text)
		s.mu.Unlock()
		tasks = append(tasks, t)
	}
	ticket := func(t model.Task) uint64 { return cmp.Or(t.Notes.Wait, &model.Wait{}).Ticket }
	slices.SortFunc(tasks, func(a, b model.Task) int { return cmp.Or(cmp.Compare(ticket(a), ticket(b)), a.At.Compare(b.At)) })
	return tasks
}
