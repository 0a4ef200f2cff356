//go:build linux

package overlay

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// stack is one folder as several layers have it, with the top one first. Its methods look names up
// as overlayfs would, without a mount.
type stack []string

// visible is what a stack shows under a name.
type visible struct {
	// path and info are of the top layer that has the name. info is nil if there is none.
	path string
	info fs.FileInfo
	// folders is empty unless it is a folder.
	folders stack
}

func (v visible) exists() bool { return v.info != nil }

func (v visible) isLink() bool { return v.exists() && v.info.Mode()&fs.ModeSymlink != 0 }

func isWhiteout(info fs.FileInfo) bool {
	return info.Mode()&fs.ModeCharDevice != 0 && info.Sys().(*syscall.Stat_t).Rdev == 0
}

func (s stack) child(name string) (found visible, err error) {
	for _, folder := range s {
		path := filepath.Join(folder, name)
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return found, err
		}
		if !found.exists() && !isWhiteout(info) {
			found.path = path
			found.info = info
		}
		if !info.IsDir() {
			break
		}
		found.folders = append(found.folders, path)
		if hasMark(path, opaqueMark) {
			break
		}
	}
	return found, nil
}

// lookUp follows no link.
func (s stack) lookUp(name string) (found visible, err error) {
	found.folders = s
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if found, err = found.folders.child(part); err != nil {
			break
		}
	}
	return found, err
}

// find follows the links on the way to a name, but not the name itself.
func (s stack) find(name string) (visible, error) {
	folder, err := s.resolve(path.Dir(name))
	if err != nil {
		return visible{}, err
	}
	return s.lookUp(path.Join(folder, path.Base(name)))
}

// resolve gives a name without links, which need not exist. No link leads above the root.
func (s stack) resolve(name string) (string, error) { return securejoin.SecureJoinVFS("/", name, s) }

// Lstat implements securejoin.VFS.
func (s stack) Lstat(name string) (fs.FileInfo, error) {
	found, err := s.lookUp(name)
	if err == nil && !found.exists() {
		err = fs.ErrNotExist
	}
	return found.info, err
}

// Readlink implements securejoin.VFS.
func (s stack) Readlink(name string) (string, error) {
	found, err := s.lookUp(name)
	if err != nil {
		return "", err
	}
	return os.Readlink(found.path)
}
