//go:build linux

package overlay

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/images"
)

// Names with a meaning in a layer's archive.
const (
	whiteoutPrefix = ".wh."
	opaqueName     = ".wh..wh..opq"
	// aufsLinks is a folder in which Docker on AUFS kept the files that have hard links.
	aufsLinks = "/.wh..wh.plnk"
)

// Types of entry that GNU tar writes, and archive/tar has no name for.
const (
	typeGNUDumpDir     = 'D'
	typeGNUVolumeLabel = 'V'
)

// Unpack implements images.Layers, in two steps. The archive is first written out by itself, so
// that an image's layers are unpacked side by side. Then, if any of it depends on the layers
// beneath, settle waits for those and makes it fit them.
func (Layers) Unpack(ctx context.Context, into images.Destination, stream io.Reader) error {
	defer crashpoint.Around(crashpoint.Unpack)()
	d := &draft{Destination: into, ctx: ctx, removals: filepath.Join(into.Scratch, "removals")}
	if err := extract(d, stream); err != nil {
		return err
	}
	// The end of the stream is where its digest is checked, and its memory given back.
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return err
	}
	if err := flushTree(ctx, d.Dir, true); err != nil {
		return err
	}
	if !d.hasImpliedFolders && !d.hasRemovals && !d.hasLooseLinks {
		return nil
	}
	if err := into.AwaitParents(); err != nil {
		return err
	}
	if err := d.settle(); err != nil {
		return err
	}
	return flushTree(ctx, d.Dir, false)
}

// extractor writes an archive's entries to a draft, as tar would. It keeps nothing of an entry once
// that is written, so a layer of any size takes the same memory.
type extractor struct {
	*draft
	root int
	// current is the folder of the last entry. Archives mostly stay in one for many entries.
	current openFolder
	buffer  []byte
}

// openFolder is a folder that is being written to.
type openFolder struct {
	// name is as the archive has it, or empty if that may no longer lead here.
	name string
	file *os.File
	// modified is the time that the folder gets back afterwards.
	modified unix.Timespec
}

func extract(d *draft, stream io.Reader) error {
	root, err := os.Open(d.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	x := &extractor{draft: d, root: int(root.Fd()), buffer: make([]byte, 256<<10)}
	entries := tar.NewReader(stream)
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(x.leave(), os.RemoveAll(d.path(aufsLinks)))
		}
		if err == nil {
			err = x.add(entry, entries)
		}
		if err != nil {
			return errors.Join(err, x.leave())
		}
	}
}

func (x *extractor) add(entry *tar.Header, content io.Reader) (err error) {
	if max(len(entry.Name), len(entry.Linkname)) > unix.PathMax {
		return runtime.Refuse("the name or the target of %.60q is over the limit of %d bytes", entry.Name, unix.PathMax)
	}
	name := path.Join("/", entry.Name)
	switch {
	case name == "/", entry.Typeflag == tar.TypeXGlobalHeader, entry.Typeflag == typeGNUVolumeLabel:
	case strings.Contains(name, "/"+whiteoutPrefix) && path.Dir(name) != aufsLinks:
		err = x.noteWhiteout(name)
	case entry.Typeflag == tar.TypeChar && entry.Devmajor == 0 && entry.Devminor == 0:
		// This is overlayfs's own whiteout, in an archive that was made of an upper folder.
		err = x.noteRemoval(name)
	default:
		err = x.write(name, entry, content)
	}
	if err != nil {
		return fmt.Errorf("%.200q: %w", entry.Name, err)
	}
	return nil
}

func (x *extractor) write(name string, entry *tar.Header, content io.Reader) error {
	wanted, err := attributesOf(entry)
	if err != nil {
		return err
	}
	if err := x.enter(path.Dir(name)); err != nil {
		return err
	}
	at := place{folder: int(x.current.file.Fd()), name: path.Base(name)}
	isNew := true
	switch wanted.mode & unix.S_IFMT {
	case hardLink:
		// It shares the attributes of its target.
		return x.link(at, path.Join("/", entry.Linkname))
	case unix.S_IFDIR:
		isNew, err = x.mkdir(at, wanted)
	case unix.S_IFLNK:
		err = x.replacing(at, func() error { return unix.Symlinkat(entry.Linkname, at.folder, at.name) })
	case unix.S_IFREG:
		err = x.writeFile(at, entry, content)
	default:
		device := unix.Mkdev(uint32(entry.Devmajor), uint32(entry.Devminor))
		err = x.replacing(at, func() error { return unix.Mknodat(at.folder, at.name, wanted.mode, int(device)) })
	}
	if err != nil {
		return err
	}
	// What is made beneath a default ACL inherits it, though the archive may give it none.
	if !isNew || x.hasDefaultACL {
		if err := at.clearXattrs(); err != nil {
			return err
		}
	}
	x.hasDefaultACL = x.hasDefaultACL || wanted.xattrs[defaultACL] != ""
	return wanted.apply(at)
}

// enter opens a folder for its entries, and makes it if the archive has had no entry for it.
func (x *extractor) enter(name string) error {
	if name == x.current.name {
		return nil
	}
	if err := x.leave(); err != nil {
		return err
	}
	how := &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(x.root, name, how)
	if err != nil {
		resolved, err := stack{x.Dir}.resolve(name)
		if err != nil {
			return err
		}
		if err := x.makeFolders(resolved); err != nil {
			return err
		}
		if fd, err = unix.Openat2(x.root, resolved, how); err != nil {
			return err
		}
	}
	x.current = openFolder{name: name, file: os.NewFile(uintptr(fd), name)}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	x.current.modified = stat.Mtim
	return err
}

func (x *extractor) leave() error {
	left := x.current
	if left.file == nil {
		return nil
	}
	x.current = openFolder{}
	defer left.file.Close()
	return place{folder: int(left.file.Fd()), name: "."}.setModified(left.modified)
}

// replacing calls create, and again once it has removed what an earlier entry put in that place.
func (x *extractor) replacing(at place, create func() error) error {
	if err := create(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	x.current.name = "" // What is removed may be a link on the way to the current folder.
	if err := os.RemoveAll(at.path()); err != nil {
		return err
	}
	return create()
}

// mkdir keeps a folder that is there, with what is in it.
func (x *extractor) mkdir(at place, wanted attributes) (isNew bool, err error) {
	create := func() error { return unix.Mkdirat(at.folder, at.name, wanted.mode&0o777) }
	if err := create(); !errors.Is(err, unix.EEXIST) {
		return true, err
	}
	if info, err := os.Lstat(at.path()); err == nil && info.IsDir() {
		return false, removeImpliedMark(at.path())
	}
	if err := x.replacing(at, create); err != nil {
		return true, err
	}
	// The file that was here had replaced any folder of the layers beneath.
	return true, setMark(at.path(), opaqueMark, "y")
}

// link leaves a stand-in if the target is not in this layer, for settle to replace. The stand-in is
// a socket, which no archive can have.
func (x *extractor) link(at place, target string) error {
	found, err := stack{x.Dir}.find(target)
	if err != nil {
		return err
	}
	if !found.exists() {
		x.hasLooseLinks = true
		if err := x.replacing(at, func() error { return unix.Mknodat(at.folder, at.name, unix.S_IFSOCK, 0) }); err != nil {
			return err
		}
		return setMark(at.path(), targetMark, target)
	}
	// GNU tar links a file to itself if it is given twice.
	if here, err := os.Lstat(at.path()); err == nil && os.SameFile(here, found.info) {
		return nil
	}
	return x.replacing(at, func() error { return unix.Linkat(unix.AT_FDCWD, found.path, at.folder, at.name, 0) })
}
