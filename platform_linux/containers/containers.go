//go:build linux

// Package containers makes and removes the files and mounts of containers and
// pods. Each has two folders, named by its unit:
//
//	RUN/containers/ID    the OCI bundle: spec, mounts and FIFOs
//	DATA/containers/ID   what the container writes
//	RUN/pods/ID          pinned namespaces, /dev/shm and files for /etc
//	DATA/networks/ID     what CNI must undo
//	RUN/consoles/ID      the FIFOs of a task without an image
//
// RUN and DATA belong to one cgroup root, since a folder here whose unit has no
// record is taken for a leftover.
package containers

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cni"
	"tasklet/platform_linux/files"
	"tasklet/platform_linux/oci"
	"tasklet/platform_linux/overlay"
	"tasklet/platform_linux/pod"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/images"
	"tasklet/runtime/record"
	"tasklet/runtime/wait"
)

// Workshop has what containers are made of.
type Workshop struct {
	RunDir, DataDir string
	Images          *images.Store
	Runtimes        oci.Runtimes
	Network         cni.Network
	// InitProgram is statically linked, and acts as launcher.Init.
	InitProgram string

	// turns has each pod that is being opened for a group, or closed.
	turns wait.Turns[runtime.ID]
}

// ConsoleDir is the folder of a unit that has a console and no bundle.
func (s *Workshop) ConsoleDir(id runtime.ID) string {
	return filepath.Join(s.RunDir, "consoles", string(id))
}

// Bundle is a container's folder.
func (s *Workshop) Bundle(id runtime.ID) string {
	return filepath.Join(s.RunDir, "containers", string(id))
}

func (s *Workshop) scratch(id runtime.ID) string {
	return filepath.Join(s.DataDir, "containers", string(id))
}

// Pod is the pod of a unit, open or not.
func (s *Workshop) Pod(id runtime.ID) pod.Pod {
	return pod.Pod{
		ID: id, CNI: s.Network,
		Dir: filepath.Join(s.RunDir, "pods", string(id)), NetworkDir: filepath.Join(s.DataDir, "networks", string(id)),
	}
}

func (s *Workshop) dirs(id runtime.ID) []string {
	return []string{s.Bundle(id), s.scratch(id), s.Pod(id).Dir, s.Pod(id).NetworkDir, s.ConsoleDir(id)}
}

// workloadLink names the container's cgroup, which may be anywhere, in case its record is lost.
const workloadLink = "workload"

// List names each unit that has a folder, with its workload if that is known.
// After a reboot those on disk are all that is left.
func (s *Workshop) List() map[runtime.ID]string {
	found := map[runtime.ID]string{}
	for i, parent := range s.dirs("") {
		entries, err := os.ReadDir(parent)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Warn("cannot look for leftovers", "error", err)
		}
		for _, entry := range entries {
			if id := runtime.ID(entry.Name()); id.Valid() && found[id] == "" {
				if found[id] = ""; i == 0 {
					found[id], _ = os.Readlink(filepath.Join(s.Bundle(id), workloadLink))
				}
			}
		}
	}
	return found
}

// Remove removes whatever a unit has here. Its processes must have ended.
// launched is from its record, and may be nil.
func (s *Workshop) Remove(ctx context.Context, id runtime.ID, launched *record.Container) error {
	defer crashpoint.Around(crashpoint.RemoveFiles, "container")()
	var errs []error
	if _, err := os.Lstat(s.Bundle(id)); !errors.Is(err, fs.ErrNotExist) {
		errs = append(errs, s.forget(ctx, id, launched), overlay.RemoveMounts(s.Bundle(id)))
		defer s.Images.Collect()
	}
	if errors.Join(errs...) == nil { // not from under a mount
		errs = append(errs, os.RemoveAll(s.scratch(id)))
	}
	done, err := s.turns.Take(ctx, id)
	if err != nil {
		return err
	}
	defer done()
	return errors.Join(append(errs, os.RemoveAll(s.ConsoleDir(id)), s.Pod(id).Close(ctx))...)
}

func (s *Workshop) stateRoot() string { return filepath.Join(s.RunDir, "oci") }

// forget removes the OCI runtime's own state. Calling the runtime for that would
// take longer than all the rest, so it is done only for those we do not know.
func (s *Workshop) forget(ctx context.Context, id runtime.ID, launched *record.Container) (err error) {
	if launched != nil && !oci.WellKnown(launched.Runtime[0]) {
		if err := call(ctx, *launched, nil, "delete", "--force", string(id)); err != nil {
			slog.Warn("the OCI runtime may have left something behind", "unit", id, "error", err)
		}
	}
	roots, _ := os.ReadDir(s.stateRoot())
	for _, root := range roots {
		err = errors.Join(err, overlay.RemoveMounts(filepath.Join(s.stateRoot(), root.Name(), string(id))))
	}
	return err
}

// Footprint measures what a container has written.
func (s *Workshop) Footprint(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	return files.Disk.Usage(ctx, overlay.Upper(filepath.Join(s.scratch(id), rootName)))
}

// Volume describes the file system of the data folder.
func (s *Workshop) Volume() (runtime.Volume, error) {
	var stat unix.Statfs_t
	path := filepath.Dir(s.DataDir) // which exists before any container does
	err := unix.Statfs(path, &stat)
	return runtime.Volume{Path: path, Bytes: stat.Blocks * uint64(stat.Bsize), Inodes: stat.Files, FreeInodes: stat.Ffree}, err
}
