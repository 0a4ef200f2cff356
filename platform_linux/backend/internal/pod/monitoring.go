//go:build linux

package pod

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

// This file has what stands in for a pause container towards tools that measure
// one: an empty cgroup, and a thread in the pod's network namespace.

// cgroupLink names the pod's empty cgroup, if it may have one.
func (p Pod) cgroupLink() string { return filepath.Join(p.Dir, "cgroup") }

// HasCgroup reports whether MakeCgroup has been called.
func (p Pod) HasCgroup() bool {
	_, err := os.Lstat(p.cgroupLink())
	return err == nil
}

// MakeCgroup makes an empty cgroup afresh, which Close removes. It must not run
// beside Close. It does nothing once the pod or the cgroup's parent has gone.
func (p Pod) MakeCgroup(group cgroup.Group) error {
	if err := os.Symlink(group.Name, p.cgroupLink()); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := cgroup.Remove(group.Dirs()...); err != nil {
		return err
	}
	for _, dir := range group.Dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p Pod) removeCgroup() error {
	name, err := os.Readlink(p.cgroupLink())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return cgroup.Remove(cgroup.Everywhere(name)...)
}

// Threads has the threads of this process that wait in pods' network namespaces.
type Threads struct {
	mu    sync.Mutex
	byPod map[runtime.ID]parkedThread
}

type parkedThread struct {
	id      int
	release chan struct{}
}

// Park returns the ID of a thread in the pod's network namespace, which /proc takes
// like a PID. Calls for one pod, Release included, must not run side by side.
func (t *Threads) Park(p Pod) (int, error) {
	t.mu.Lock()
	thread, found := t.byPod[p.ID]
	t.mu.Unlock()
	if found {
		return thread.id, nil
	}
	release := make(chan struct{})
	entered := make(chan int)
	failed := make(chan error, 1)
	go func() {
		failed <- p.inside([]Namespace{Network}, func() error {
			entered <- unix.Gettid()
			<-release
			return nil
		})
	}()
	select {
	case err := <-failed:
		return 0, err
	case id := <-entered:
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.byPod == nil {
			t.byPod = map[runtime.ID]parkedThread{}
		}
		t.byPod[p.ID] = parkedThread{id: id, release: release}
		return id, nil
	}
}

// Release ends a pod's thread, if it has one.
func (t *Threads) Release(id runtime.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if thread, found := t.byPod[id]; found {
		close(thread.release)
		delete(t.byPod, id)
	}
}
