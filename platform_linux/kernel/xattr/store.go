//go:build linux

// Package xattr keeps records in the kernel: each is an empty cgroup, and each
// value a trusted extended attribute on it.
//
// taskletd and the keeper use it. It touches only the cgroups of the records and their root.
package xattr

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/record"
)

const prefix = "trusted.tasklet."

// Get reads an attribute of a directory, with the errors of a record.Store.
func Get(dir string, key record.Key) ([]byte, error) {
	// The kernel clears a buffer of the size offered, so try a small one first.
	value := make([]byte, 1024)
	n, err := unix.Getxattr(dir, prefix+string(key), value)
	if errors.Is(err, unix.ERANGE) {
		value = make([]byte, record.MaxValueBytes)
		n, err = unix.Getxattr(dir, prefix+string(key), value)
	}
	if err != nil {
		return nil, translate("getxattr", dir, err)
	}
	return value[:n], nil
}

// Put replaces an attribute of a directory.
func Put(dir string, key record.Key, value []byte) error {
	defer crashpoint.Around(crashpoint.WriteRecord, string(key))()
	return translate("setxattr", dir, unix.Setxattr(dir, prefix+string(key), value, 0))
}

func translate(op, dir string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return runtime.ErrNotFound
	case errors.Is(err, unix.ENODATA):
		return record.ErrNoValue
	default:
		return &fs.PathError{Op: op, Path: dir, Err: err}
	}
}

// Store is a record.Store in the cgroup Dir.
type Store struct{ Dir string }

// idBreak divides a long ID in its record's name. cAdvisor would take a cgroup that
// has the whole ID for the container, and report that twice.
const idBreak = "-"

func (s Store) path(id runtime.ID) string {
	name := string(id)
	if id.IsLong() {
		short := len(id.Short())
		name = name[:short] + idBreak + name[short:]
	}
	return filepath.Join(s.Dir, name)
}

// IDs implements record.Store.
func (s Store) IDs() ([]runtime.ID, error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []runtime.ID
	for _, entry := range entries {
		if id := runtime.ID(strings.Replace(entry.Name(), idBreak, "", 1)); id.Valid() {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Make implements record.Store.
func (s Store) Make(id runtime.ID) error {
	defer crashpoint.Around(crashpoint.MakeRecord)()
	return os.MkdirAll(s.path(id), 0o755)
}

// Get implements record.Store.
func (s Store) Get(id runtime.ID, key record.Key) ([]byte, error) { return Get(s.path(id), key) }

// Put implements record.Store.
func (s Store) Put(id runtime.ID, key record.Key, value []byte) error {
	return Put(s.path(id), key, value)
}

// Remove implements record.Store.
func (s Store) Remove(id runtime.ID) error {
	defer crashpoint.Around(crashpoint.RemoveRecord)()
	if err := os.Remove(s.path(id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
