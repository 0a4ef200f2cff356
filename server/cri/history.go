package cri

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/atomicwriter"
	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/proto"

	"tasklet/runtime"
	"tasklet/runtime/wait"
	"tasklet/server/model"
	"tasklet/server/versioned"
)

// Records last one boot, but the kubelet's only memory of what has run is what we
// list. If a finished container were missing after a reboot, it would run it again.
// So each pod and container also has a file, from which a later boot answers for it
// until it is removed. The files are written in the background, and no live unit needs its own.

// historyFile has either a pod or a container.
type historyFile struct {
	Pod       *podSpec          `json:"pod,omitempty"`
	Container *containerHistory `json:"container,omitempty"`
}

// containerHistory is what a container's status is made of.
type containerHistory struct {
	Pod       runtime.ID       `json:"pod"`
	Spec      containerSpec    `json:"spec"`
	Notes     containerNotes   `json:"notes"`
	CreatedAt time.Time        `json:"createdAt"`
	StartedAt time.Time        `json:"startedAt,omitzero"`
	Outcome   *runtime.Outcome `json:"outcome,omitempty"`
}

const historySuffix = ".json"

// historyWriter is the state of the goroutine that keeps the files up to date.
type historyWriter struct {
	// due has the units whose files may be out of date. It and running are guarded by the service's mu.
	due     map[runtime.ID]bool
	running bool
	done    sync.WaitGroup
	// turns orders the changes to one file.
	turns wait.KeyedMutex[runtime.ID]
}

func (s *Service) historyPath(id runtime.ID) string {
	return filepath.Join(s.config.HistoryDir, string(id)+historySuffix)
}

// saveSoon has a unit's file brought up to date, or removed. The caller must hold s.mu.
func (s *Service) saveSoon(id runtime.ID) {
	s.history.due[id] = true
	if !s.history.running {
		s.history.running = true
		s.history.done.Go(s.saveDue)
	}
}

func (s *Service) saveDue() {
	for {
		s.mu.Lock()
		batch := s.history.due
		s.history.due = map[runtime.ID]bool{}
		s.history.running = len(batch) > 0
		s.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for id := range batch {
			s.save(id)
		}
	}
}

// save makes a unit's file say what the cache does now. A failure blocks nothing.
func (s *Service) save(id runtime.ID) {
	endTurn, _ := s.history.turns.Lock(context.Background(), id)
	defer endTurn()
	s.mu.Lock()
	file, wanted := s.historyOf(id)
	s.mu.Unlock()
	var err error
	if wanted {
		err = errors.Join(s.writeHistory(id, file), s.leaveImagesToKubelet(file.Container))
	} else if err = os.Remove(s.historyPath(id)); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		slog.Warn("cannot save what the kubelet must be told after a reboot", "unit", id, "error", err)
	}
}

// historyOf leaves out a container's command and environment, which may have
// secrets and which no status shows. The caller must hold s.mu.
func (s *Service) historyOf(id runtime.ID) (file historyFile, wanted bool) {
	if p := s.pods[id]; p != nil && !p.removing {
		return historyFile{Pod: p.podSpec}, true
	}
	c := s.containers[id]
	if c == nil {
		return file, false
	}
	spec := *c.containerSpec
	config := proto.CloneOf(spec.Config.Message)
	config.Command = nil
	config.Args = nil
	config.Envs = nil
	spec.Config.Message = config
	return historyFile{Container: &containerHistory{
		Pod: c.pod.id, Spec: spec, Notes: c.notes, CreatedAt: c.task.At, StartedAt: c.task.StartedAt, Outcome: c.task.Outcome,
	}}, true
}

// leaveImagesToKubelet is for the images that a container has, but that were not pulled
// through CRI, or were by the first release. c may be nil.
func (s *Service) leaveImagesToKubelet(c *containerHistory) error {
	if c == nil {
		return nil
	}
	err := s.config.Images.LeaveToKubelet(digest.Digest(c.Spec.Image.ID))
	for _, volume := range c.Spec.Volumes {
		err = errors.Join(err, s.config.Images.LeaveToKubelet(digest.Digest(volume.ID)))
	}
	return err
}

func (s *Service) writeHistory(id runtime.ID, file historyFile) error {
	text, err := versioned.Encode(file)
	if err != nil {
		return err
	}
	if saved, _ := os.ReadFile(s.historyPath(id)); slices.Equal(saved, text) {
		return nil
	}
	if err := os.MkdirAll(s.config.HistoryDir, 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(s.historyPath(id), text, 0o600)
}

// readHistory reads the files of the units that the agent has not told of. It
// returns those that cannot be read as empty.
func (s *Service) readHistory() map[runtime.ID]historyFile {
	entries, err := os.ReadDir(s.config.HistoryDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("cannot list the pods of earlier boots", "error", err)
	}
	files := map[runtime.ID]historyFile{}
	for _, entry := range entries {
		id := runtime.ID(strings.TrimSuffix(entry.Name(), historySuffix))
		s.mu.Lock()
		live := s.pods[id] != nil || s.containers[id] != nil
		s.mu.Unlock()
		if !id.Valid() || live {
			continue
		}
		text, err := os.ReadFile(s.historyPath(id))
		if err != nil { // It may be readable later, so it stays.
			slog.Warn("cannot read a pod or container of an earlier boot", "error", err)
			continue
		}
		if files[id], err = versioned.Decode[historyFile](text); err != nil {
			slog.Warn("a pod or container of an earlier boot is damaged, and is left out", "unit", id, "error", err)
		}
	}
	return files
}

// removeHistoryDrafts removes the temporary files that a crash left. It must precede any save.
func (s *Service) removeHistoryDrafts() {
	drafts, _ := fs.Glob(os.DirFS(s.config.HistoryDir), ".tmp-*")
	for _, draft := range drafts {
		_ = os.Remove(filepath.Join(s.config.HistoryDir, draft))
	}
}

// restoreEarlierBoots adds the pods that have a file and no record, as not ready,
// and their containers as exited. Any other file is removed: a container whose pod
// is on record was removed in this boot, by a daemon that died before its file went.
func (s *Service) restoreEarlierBoots() {
	files := s.readHistory()
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, file := range files {
		if file.Pod != nil && file.Pod.Config.Message != nil {
			s.pods[id] = &pod{id: id, podSpec: file.Pod, earlierBoot: true, containers: map[runtime.ID]*container{}}
		}
	}
	for id, file := range files {
		if saved := file.Container; saved != nil && saved.Spec.Config.Message != nil {
			s.restoreContainer(id, saved)
		}
		s.saveSoon(id)
	}
}

// restoreContainer takes a container that is not known to have started as one that
// may have, since the file can be behind. The caller must hold s.mu.
func (s *Service) restoreContainer(id runtime.ID, saved *containerHistory) {
	p := s.pods[saved.Pod]
	if p == nil || !p.earlierBoot {
		return
	}
	if saved.Outcome == nil {
		saved.Outcome = &runtime.Outcome{FinishedAt: time.Now(), Interrupted: lostInReboot}
	}
	c := &container{id: id, pod: p, containerSpec: &saved.Spec, notes: saved.Notes, task: model.Task{
		Unit:     id,
		Accepted: model.Accepted{Framework: model.CRIFramework, Pod: p.id, At: saved.CreatedAt},
		Progress: runtime.Progress{StartedAt: saved.StartedAt, Outcome: saved.Outcome},
	}}
	s.containers[id] = c
	p.containers[id] = c
}

const lostInReboot = "the node was restarted before its end was seen"

// forgetPod removes a pod's file, and must come before the removal of its record.
// In the other order, a crash in between would bring the pod back as an earlier boot's.
func (s *Service) forgetPod(p *pod) {
	s.mu.Lock()
	p.removing = true
	if p.earlierBoot {
		for id := range p.containers {
			s.dropContainer(id)
		}
		s.dropPod(p.id)
	}
	s.mu.Unlock()
	s.save(p.id)
}

// forgetContainer removes a container of an earlier boot.
func (s *Service) forgetContainer(c *container) {
	s.mu.Lock()
	s.dropContainer(c.id)
	s.mu.Unlock()
	s.save(c.id)
}
