//go:build linux

// Package cgroup finds, empties and removes cgroups on v1, v2 and hybrid hosts.
//
// Any process may use it. The keeper and every launcher link it, so it stays free of
// containerd/cgroups, which brings D-Bus, eBPF and protobuf. What only the daemon
// needs, such as limits and statistics, is in the backend.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/wait"
)

// Group is one cgroup: a directory for each controller, all the same on v2.
type Group struct {
	// Name is its path in the memory controller's hierarchy.
	Name    string `json:"name"`
	Unified bool   `json:"unified"`
	Memory  string `json:"memory"`
	CPU     string `json:"cpu"`
	CPUAcct string `json:"cpuacct"`
	Pids    string `json:"pids"`
}

// ContainerPrefix begins the name of a cgroup that an OCI runtime makes. That
// has the same path in every hierarchy, which a relative root has not.
const ContainerPrefix = "tasklet-"

// ContainerName is the last part of such a cgroup's name. A long ID stands alone,
// since that is the only way in which the kubelet finds it under cgroupfs.
func ContainerName(id runtime.ID) string {
	if id.IsLong() {
		return string(id)
	}
	return ContainerPrefix + string(id)
}

// IsContainer reports whether an OCI runtime makes the cgroup of that Name.
func IsContainer(name string) bool {
	id := runtime.ID(strings.TrimPrefix(path.Base(name), ContainerPrefix))
	return id.Valid() && path.Base(name) == ContainerName(id)
}

// Find returns the group that has the given Name, beneath g or elsewhere.
func (g Group) Find(name string) Group { return Root{Group: g}.Below(name).Group }

func (g Group) holds(name string) bool {
	return strings.HasPrefix(name+"/", g.Name+"/") && !IsContainer(name)
}

// Child returns the group at a path beneath g.
func (g Group) Child(relative string) Group {
	relative = path.Clean("/" + relative)
	for _, field := range []*string{&g.Name, &g.Memory, &g.CPU, &g.CPUAcct, &g.Pids} {
		*field = path.Join(*field, relative)
	}
	return g
}

// Dirs returns each of the group's directories once.
func (g Group) Dirs() []string {
	dirs := []string{g.Memory, g.CPU, g.CPUAcct, g.Pids}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// Gone reports whether err says that a cgroup has been removed.
func Gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
}

// Write sets a control file, which it never creates. It avoids os.File,
// which would register the file with the poller.
func Write(dir, file, value string) error {
	defer crashpoint.Around(crashpoint.WriteCgroup, file)()
	fd, err := unix.Open(dir+"/"+file, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		for _, err = unix.Write(fd, []byte(value)); errors.Is(err, unix.EINTR); {
			_, err = unix.Write(fd, []byte(value))
		}
		_ = unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: dir + "/" + file, Err: err}
	}
	return nil
}

// Children names the cgroups directly beneath dir: none if it is gone.
func Children(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if Gone(err) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Exists reports whether dir has a control file or a cgroup of that name.
func Exists(dir, name string) bool { return unix.Access(path.Join(dir, name), unix.F_OK) == nil }

// Childless reports whether dir is gone or has no cgroup beneath it.
func Childless(dir string) bool {
	var stat unix.Stat_t
	return Gone(unix.Stat(dir, &stat)) || stat.Nlink == 2 // each subdirectory adds a link
}

// walk visits dir and the cgroups beneath it, deepest first.
func walk(dir string, visit func(dir string) error) error {
	var errs []error
	if !Childless(dir) {
		children, err := Children(dir)
		errs = append(errs, err)
		for _, child := range children {
			errs = append(errs, walk(path.Join(dir, child), visit))
		}
	}
	if err := visit(dir); !Gone(err) {
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Procs returns the PIDs in and beneath the group, in any hierarchy, sorted.
func (g Group) Procs() ([]int, error) {
	var pids []int
	var errs []error
	for _, top := range g.Dirs() {
		errs = append(errs, walk(top, func(dir string) error {
			text, err := proc.ReadOnce(path.Join(dir, "cgroup.procs"))
			for line := range strings.FieldsSeq(string(text)) {
				if pid, _ := strconv.Atoi(line); pid > 0 {
					pids = append(pids, pid)
				}
			}
			return err
		}))
	}
	slices.Sort(pids)
	return slices.Compact(pids), errors.Join(errs...)
}

// Signal sends a signal to each process that is in the group now.
func (g Group) Signal(signal unix.Signal) error {
	pids, err := g.Procs()
	return errors.Join(err, g.SignalEach(pids, signal))
}

// SignalEach sends a signal to those of pids that are still in the group.
func (g Group) SignalEach(pids []int, signal unix.Signal) error {
	const maxOpenHandles = 256
	var errs []error
	for batch := range slices.Chunk(pids, maxOpenHandles) {
		errs = append(errs, g.signalMembers(batch, signal))
	}
	return errors.Join(errs...)
}

// signalMembers pins the processes and then lists again, so that a PID that
// has passed to a stranger gets no signal.
func (g Group) signalMembers(pids []int, signal unix.Signal) error {
	var errs []error
	handles := map[int]proc.Handle{}
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			handles[pid] = proc.Handle(fd)
		} else if proc.Shortage(err) {
			errs = append(errs, fmt.Errorf("pidfd_open: %w", err))
		}
	}
	members, err := g.Procs()
	for _, pid := range members {
		if handle, ok := handles[pid]; ok {
			errs = append(errs, handle.Signal(signal))
		}
	}
	for _, handle := range handles {
		handle.Close()
	}
	return errors.Join(append(errs, err)...)
}

// Kill ends every process of the group, and returns when it is empty. Nothing
// can run in the group afterwards.
func (g Group) Kill(ctx context.Context) error {
	const firstPause, thawAfter, maxPause = time.Millisecond, 8 * time.Millisecond, 100 * time.Millisecond
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		pids, err := g.Procs()
		if len(pids) == 0 {
			return err
		}
		if !g.Unified || Write(g.Memory, "cgroup.kill", "1") != nil {
			if err := g.SignalEach(pids, unix.SIGKILL); err != nil {
				return err
			}
			// With forks refused, no process can outrun the next signals. Before the first, a refusal
			// could end the task with a status of its own. Unlike freezing, this needs no undoing if we die.
			_ = Write(g.Pids, "pids.max", "0")
			if pause >= thawAfter {
				g.Thaw()
			}
		}
		// Most groups have one process, and are empty as soon as that has gone.
		if pause == firstPause && proc.AwaitExit(pids[0], thawAfter) {
			continue
		}
		if !wait.Sleep(ctx, pause) {
			return fmt.Errorf("%d processes of %s have not ended on SIGKILL: %w", len(pids), g.Name, ctx.Err())
		}
	}
}

// Thaw undoes the freezing that an OCI runtime leaves on v1 if it is killed
// while it sets limits. Until then, not even SIGKILL ends a process.
func (g Group) Thaw() {
	if freezer, mounted := hostHierarchies()["freezer"]; mounted {
		_ = walk(freezer.dir(Path(g.Name)), func(dir string) error { return Write(dir, "freezer.state", "THAWED") })
	}
}

// Remove removes the cgroups at and beneath each of dirs. They must be empty.
// Already gone is success. A process that is exiting keeps a cgroup busy after it
// has left the list of members, so that is waited out.
func Remove(dirs ...string) error {
	const timeout = 5 * time.Second
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; ; pause *= 2 {
		if err := removeOnce(dirs); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

func removeOnce(dirs []string) error {
	var errs []error
	for _, top := range dirs {
		errs = append(errs, walk(top, func(dir string) error {
			defer crashpoint.Around(crashpoint.RemoveCgroup)()
			if err := unix.Rmdir(dir); err != nil {
				return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
			}
			return nil
		}))
	}
	return errors.Join(errs...)
}

// MoveThread moves the calling thread into each of dirs, which are v1 cgroups. Unlike
// any other move, that does not wait.
func MoveThread(dirs []string) error {
	for _, dir := range dirs {
		if err := Write(dir, "tasks", "0"); err != nil {
			return err
		}
	}
	return nil
}

// MoveSelf moves the calling process, with all its threads, into each of dirs.
// The kernel waits for an RCU grace period to do that, which takes about 10 ms.
func MoveSelf(dirs []string) error {
	for _, dir := range dirs {
		if err := Write(dir, "cgroup.procs", "0"); err != nil {
			return err
		}
	}
	return nil
}
