//go:build linux

package backend

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/cgroupfs"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/xattr"
	"tasklet/runtime/record"
)

const (
	recordsDir = "records"
	// lockTimeout lets a daemon that has just been killed finish dying.
	lockTimeout = 2 * time.Second
)

func noCgroups(err error) error {
	return fmt.Errorf("cannot use cgroups: %w; run as root where they are writable, or try tasklet with --cgroup-driver none", err)
}

// stamp is what a cgroup root was made with.
type stamp struct {
	Version int        `json:"version"`
	Driver  DriverName `json:"driver"`
	RunDir  string     `json:"runDir"`
	DataDir string     `json:"dataDir"`
}

const stampKey record.Key = "stamp"

func stampOf(config Config) stamp {
	return stamp{Version: 1, Driver: config.Driver, RunDir: config.RunDir, DataDir: config.DataDir}
}

// otherStamp reports whether a root has records under another stamp than ours.
// One with no record is left from a start that failed.
func otherStamp(home string, ours stamp) (found stamp, differs bool) {
	if text, err := xattr.Get(home, stampKey); err != nil || json.Unmarshal(text, &found) != nil || found == ours {
		return found, false
	}
	ids, _ := xattr.Store{Dir: filepath.Join(home, recordsDir)}.IDs()
	return found, len(ids) > 0
}

// claim makes the cgroup that holds the records ours, or says whose it is.
func (b *Backend) claim(name string, config Config) (cgroup.Root, error) {
	root, err := cgroup.Resolve(name)
	if err != nil {
		return root, noCgroups(err)
	}
	records := xattr.Store{Dir: filepath.Join(root.Home, recordsDir)}
	if !cgroup.Exists(root.Home, recordsDir) && inUse(root) {
		return root, fmt.Errorf("the cgroup %s has processes or cgroups that are not tasklet's; give --cgroup-root one of its own", name)
	}
	if err := os.MkdirAll(root.Home, 0o755); err != nil {
		return root, noCgroups(err)
	}
	// The locks are in a folder that only root can enter, or anyone could take them.
	if err := os.MkdirAll(records.Dir, 0o700); err != nil {
		return root, noCgroups(err)
	}
	if err := b.lock(records.Dir, "--cgroup-root"); err != nil {
		return root, err
	}
	b.home = root.Home

	ours := stampOf(config)
	if found, differs := otherStamp(b.home, ours); differs {
		return root, fmt.Errorf("the cgroup root %s was made with --cgroup-driver %s --run-dir %s --data-dir %s; "+
			"use those, or another --cgroup-root, or those and --purge to kill its tasks and remove it",
			name, found.Driver, found.RunDir, found.DataDir)
	} else if found == ours {
		return root, nil
	}
	text, err := json.Marshal(ours)
	if err == nil {
		err = xattr.Put(b.home, stampKey, text)
	}
	if err != nil {
		_ = os.Remove(records.Dir)
		_ = os.Remove(b.home)
		return root, noCgroups(err)
	}
	return root, nil
}

// inUse reports whether a cgroup holds anything that a purge must not touch.
func inUse(root cgroup.Root) bool {
	return slices.ContainsFunc(root.AllDirs(), func(dir string) bool {
		members, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		children, _ := cgroup.Children(dir)
		return len(members) > 0 || slices.ContainsFunc(children, func(name string) bool {
			_, isUnit := cgroupfs.UnitOf(name)
			return name != cgroupfs.KeeperGroup && name != recordsDir && !isUnit
		})
	})
}

func (b *Backend) lock(dir, flag string) error {
	for deadline := time.Now().Add(lockTimeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		lock, err := tryLock(dir)
		if err != nil {
			return err
		} else if lock != nil {
			b.locks = append(b.locks, lock)
			return nil
		}
	}
	return fmt.Errorf("another taskletd is using %s; stop it, or give this one its own %s", dir, flag)
}

// tryLock returns nil if another process has the lock.
func tryLock(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, nil
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}
