//go:build linux

// Package containers makes and removes the files and mounts of containers and
// pods. Each has two folders, named by its unit:
//
//	RUN/containers/ID    the OCI bundle: spec, mounts and FIFOs
//	DATA/containers/ID   what the container writes
//	RUN/pods/ID          pinned namespaces, /dev/shm and files for /etc
//	DATA/networks/ID     what CNI must undo
//	RUN/consoles/ID      the FIFOs of a task without an image
//	RUN/accounts/ID      /etc/passwd and /etc/group for a task with a dynamic user
//
// RUN and DATA belong to one cgroup root, since a folder here whose unit has no
// record is taken for a leftover.
//
// It runs in taskletd. It also calls the OCI runtime, except to start a container,
// which a launcher does.
package containers

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/platform_linux/backend/internal/pod"
	"tasklet/platform_linux/kernel/files"
	"tasklet/runtime"
	"tasklet/runtime/cni"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/images"
	"tasklet/runtime/record"
	"tasklet/runtime/wait"
)

// Manager has what containers are made of.
type Manager struct {
	RunDir, DataDir string
	Images          *images.Store
	Runtimes        oci.Runtimes
	Network         cni.Network
	CDIDirs         []string
	// KeeperProgram is statically linked, and acts as podinit.Main.
	KeeperProgram string

	// turns has each pod that is being opened for a group, or closed.
	turns   wait.KeyedMutex[runtime.ID]
	threads pod.Threads
}

// ConsoleDir is the folder of a unit that has a console and no bundle.
func (m *Manager) ConsoleDir(id runtime.ID) string {
	return filepath.Join(m.RunDir, "consoles", string(id))
}

// AccountsDir is the folder of the account files of a unit that has a dynamic user.
func (m *Manager) AccountsDir(id runtime.ID) string {
	return filepath.Join(m.RunDir, "accounts", string(id))
}

// Bundle is a container's folder.
func (m *Manager) Bundle(id runtime.ID) string {
	return filepath.Join(m.RunDir, "containers", string(id))
}

func (m *Manager) scratch(id runtime.ID) string {
	return filepath.Join(m.DataDir, "containers", string(id))
}

// Pod is the pod of a unit, open or not.
func (m *Manager) Pod(id runtime.ID) pod.Pod {
	return pod.Pod{
		ID: id, CNI: m.Network,
		Dir: filepath.Join(m.RunDir, "pods", string(id)), NetworkDir: filepath.Join(m.DataDir, "networks", string(id)),
	}
}

func (m *Manager) dirs(id runtime.ID) []string {
	return []string{m.Bundle(id), m.scratch(id), m.Pod(id).Dir, m.Pod(id).NetworkDir, m.ConsoleDir(id), m.AccountsDir(id)}
}

// workloadLink names the container's cgroup, which may be anywhere, in case its record is lost.
const workloadLink = "workload"

// List names each unit that has a folder, with its workload if that is known.
// After a reboot those on disk are all that is left.
func (m *Manager) List() map[runtime.ID]string {
	found := map[runtime.ID]string{}
	for i, parent := range m.dirs("") {
		entries, err := os.ReadDir(parent)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Warn("cannot look for leftovers", "error", err)
		}
		for _, entry := range entries {
			if id := runtime.ID(entry.Name()); id.Valid() && found[id] == "" {
				found[id] = ""
				if i == 0 {
					found[id], _ = os.Readlink(filepath.Join(m.Bundle(id), workloadLink))
				}
			}
		}
	}
	return found
}

// Remove removes whatever a unit has here. Its processes must have ended.
// launched is from its record, and may be nil.
func (m *Manager) Remove(ctx context.Context, id runtime.ID, launched *record.Container) error {
	defer crashpoint.Around(crashpoint.RemoveFiles, "container")()
	var errs []error
	if _, err := os.Lstat(m.Bundle(id)); !errors.Is(err, fs.ErrNotExist) {
		errs = append(errs, m.forget(ctx, id, launched), overlay.RemoveMounts(m.Bundle(id)))
		defer m.Images.Collect()
	}
	if errors.Join(errs...) == nil { // not from under a mount
		errs = append(errs, os.RemoveAll(m.scratch(id)))
	}
	done, err := m.turns.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer done()
	m.threads.Release(id)
	return errors.Join(append(errs, files.Disk.RemoveTree(m.ConsoleDir(id)), os.RemoveAll(m.AccountsDir(id)), m.Pod(id).Close(ctx))...)
}

func (m *Manager) stateRoot() string { return filepath.Join(m.RunDir, "oci") }

// needsDelete reports whether the OCI runtime has more to do than remove its folder
// of state. Under systemd crun pins the BPF program of a container's device rules.
func needsDelete(c record.Container) bool {
	pinsBPF := filepath.Base(c.Runtime[0]) == "crun" && slices.Contains(c.Runtime, systemdFlag)
	return !oci.WellKnown(c.Runtime[0]) || c.Poststop || pinsBPF
}

// forget removes the OCI runtime's own state. Calling the runtime for that takes
// longer than all the rest, so it is done only where it is needed.
func (m *Manager) forget(ctx context.Context, id runtime.ID, launched *record.Container) (err error) {
	if launched != nil && needsDelete(*launched) {
		if err := runtimeCommand(ctx, *launched, "delete", "--force", string(id)).run(); err != nil {
			slog.Warn("the OCI runtime may have left something behind", "unit", id, "error", err)
		}
	}
	roots, _ := os.ReadDir(m.stateRoot())
	for _, root := range roots {
		err = errors.Join(err, overlay.RemoveMounts(filepath.Join(m.stateRoot(), root.Name(), string(id))))
	}
	return err
}

// Footprint measures what a container has written. A task's VOLUMEs count with its sandbox instead.
func (m *Manager) Footprint(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	changes, err := files.Disk.Usage(ctx, overlay.Upper(filepath.Join(m.scratch(id), rootName)))
	volumes, _ := files.Disk.Usage(ctx, m.scratchVolumes(id)) // Most images have none.
	return changes.Plus(volumes), err
}

// Volume describes the file system of the data folder.
func (m *Manager) Volume() (runtime.Volume, error) {
	var stat unix.Statfs_t
	path := filepath.Dir(m.DataDir) // which exists before any container does
	err := unix.Statfs(path, &stat)
	return runtime.Volume{Path: path, Bytes: stat.Blocks * uint64(stat.Bsize), Inodes: stat.Files, FreeInodes: stat.Ffree}, err
}
