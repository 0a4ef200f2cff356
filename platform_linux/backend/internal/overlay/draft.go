//go:build linux

package overlay

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/runtime/images"
)

// mark is an extended attribute that only root can see or set.
type mark string

const (
	// opaqueMark is overlayfs's, for a folder that hides the folders of the layers beneath.
	opaqueMark mark = "trusted.overlay.opaque"
	// impliedMark is on a folder of a draft for which the archive has had no entry.
	impliedMark mark = "trusted.tasklet.implied"
	// targetMark is on the stand-in for a hard link, and names the target.
	targetMark mark = "trusted.tasklet.target"
)

func setMark(path string, m mark, value string) error {
	return os.NewSyscallError("setxattr", unix.Lsetxattr(path, string(m), []byte(value), 0))
}

func hasMark(path string, m mark) bool {
	_, err := unix.Lgetxattr(path, string(m), nil)
	return err == nil
}

func removeImpliedMark(path string) error {
	if !hasMark(path, impliedMark) {
		return nil
	}
	return os.NewSyscallError("removexattr", unix.Lremovexattr(path, string(impliedMark)))
}

// draft is a layer in the making. What is left to do about the layers beneath is noted on disk, in
// marks and in the tree of removals, so that it takes no memory.
//
// Its methods take names that begin with "/", which is the layer's root. Nothing else writes to a
// draft, so a name that was found to have no link in it can be given to the kernel as a path.
type draft struct {
	images.Destination
	ctx context.Context
	// removals is a tree with a file for each name that a whiteout removes, and with a file
	// opaqueName in each folder that one empties.
	removals string

	hasImpliedFolders, hasRemovals, hasLooseLinks bool
	hasDefaultACL                                 bool
}

func (d *draft) path(name string) string { return filepath.Join(d.Dir, name) }

// makeFolders makes the folders of a name without links, where the draft lacks them or has files.
func (d *draft) makeFolders(name string) error {
	if name == "/" {
		return nil
	}
	parent := d.Dir
	for part := range strings.SplitSeq(name[1:], "/") {
		folder := filepath.Join(parent, part)
		if info, err := os.Lstat(folder); err != nil || !info.IsDir() {
			if err := keepingTime(parent, func() error { return d.makeImplied(folder, err == nil) }); err != nil {
				return err
			}
		}
		parent = folder
	}
	return nil
}

// makeImplied makes a folder that is root's and open to all, until settle knows better.
func (d *draft) makeImplied(folder string, replacesFile bool) error {
	// One entry can imply thousands of folders, which the size of the stream does not show.
	if err := d.CheckRoom(); err != nil {
		return err
	}
	if replacesFile {
		if err := os.Remove(folder); err != nil {
			return err
		}
	}
	if err := os.Mkdir(folder, 0o755); err != nil {
		return err
	}
	// Its parent may have passed on a group or an ACL.
	if err := errors.Join(placeOf(folder).clearXattrs(), os.Lchown(folder, os.Geteuid(), os.Getegid()), os.Chmod(folder, 0o755)); err != nil {
		return err
	}
	switch {
	case len(d.Parents) == 0:
		return nil
	case replacesFile:
		return setMark(folder, opaqueMark, "y")
	}
	d.hasImpliedFolders = true
	return setMark(folder, impliedMark, "y")
}

// noteWhiteout takes a name that has whiteoutPrefix at the start of any part. A whiteout speaks of
// the layers beneath, and never of its own, so its place in the archive does not matter.
func (d *draft) noteWhiteout(name string) error {
	folder, base := path.Split(name)
	removed := strings.TrimPrefix(base, whiteoutPrefix)
	switch {
	case strings.Contains(folder, "/"+whiteoutPrefix): // It is inside a whiteout.
		return nil
	case base == opaqueName:
		return d.noteRemoval(name)
	case strings.HasPrefix(removed, whiteoutPrefix): // It is AUFS's own bookkeeping.
		return nil
	case removed == "" || removed == "." || removed == "..":
		return errors.New("it is a whiteout of no file")
	}
	return d.noteRemoval(folder + removed)
}

func (d *draft) noteRemoval(name string) error {
	if len(d.Parents) == 0 {
		return nil
	}
	if err := d.CheckRoom(); err != nil {
		return err
	}
	d.hasRemovals = true
	note := filepath.Join(d.removals, name)
	if err := os.MkdirAll(filepath.Dir(note), 0o700); errors.Is(err, unix.ENOTDIR) {
		return nil // A folder above it is removed.
	} else if err != nil {
		return err
	}
	if err := os.RemoveAll(note); err != nil {
		return err
	}
	return os.WriteFile(note, nil, 0o600)
}

// eachEntry reads a folder a little at a time, so that a huge one takes little memory.
func eachEntry(ctx context.Context, folder string, visit func(fs.DirEntry) error) error {
	file, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer file.Close()
	for ctx.Err() == nil {
		entries, err := file.ReadDir(64)
		for _, entry := range entries {
			if err := visit(entry); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
