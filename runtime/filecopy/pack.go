package filecopy

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
)

// maxDepth bounds the folders that are open at once. It is far above that of real files.
const maxDepth = 512

var (
	errSpecial = errors.New("it is a device, a FIFO or a socket, which cannot be copied")
	errShrunk  = errors.New("it became shorter while it was being copied; try again")
	errTooDeep = errors.New("it is in too many directories; copy a part of the tree")
	errKernels = errors.New("it is the kernel's, and has no true size; read it with `taskctl exec`")
)

// Source is what to copy.
type Source struct {
	Tree Tree
	Path string
	// FollowLink copies what Path points to, if it is a link. Links beneath it are always copied as links.
	FollowLink bool
	// Open opens a regular file. In a task's files it must refuse any other kind.
	Open func(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error)
	// Virtual has the resolved paths of folders whose files the kernel makes up. They are copied as empty.
	Virtual []string
}

// Pack writes an archive in which the source has its Name. Devices, FIFOs and sockets in a folder are left out.
func Pack(to io.Writer, source Source) error {
	resolved, err := source.resolve()
	if err != nil {
		return withPath(source.Path, err)
	}
	for _, virtual := range source.Virtual {
		if rest, err := filepath.Rel(virtual, resolved); err == nil && filepath.IsLocal(rest) {
			return withPath(source.Path, errKernels)
		}
	}
	dir, name := filepath.Dir(resolved), filepath.Base(resolved)
	if MeansFolder(source.Path) {
		dir = resolved
		name = "."
	}
	root, err := source.Tree.OpenDir(dir)
	if err != nil {
		return withPath(source.Path, err)
	}
	defer root.Close()
	p := packer{Source: source, archive: tar.NewWriter(to)}
	if err := p.add(root, name, place{resolved: resolved, archived: Name(source.Path)}); err != nil {
		return err
	}
	return p.archive.Close()
}

// resolve follows the links on the way to the source, and the source itself only if that is wanted.
func (s Source) resolve() (string, error) {
	if s.FollowLink || MeansFolder(s.Path) {
		return s.Tree.Resolve(s.Path)
	}
	dir, name := filepath.Split(s.Path)
	dir, err := s.Tree.Resolve(dir + ".")
	return filepath.Join(dir, name), err
}

type packer struct {
	Source
	archive *tar.Writer
}

// place is where a file is in the tree, and in the archive.
type place struct {
	resolved, archived string
	depth              int
}

func (p place) child(name string) place {
	return place{resolved: filepath.Join(p.resolved, name), archived: path.Join(p.archived, name), depth: p.depth + 1}
}

func (p packer) add(dir *os.Root, name string, at place) error {
	info, err := dir.Lstat(name)
	switch isTop := at.depth == 0; {
	case errors.Is(err, fs.ErrNotExist) && !isTop:
		return nil // It has been removed since its folder was read.
	case err != nil:
	case info.IsDir():
		return p.addDir(dir, name, info, at)
	case info.Mode().IsRegular():
		err = p.addFile(dir, name, at)
	case info.Mode()&fs.ModeSymlink != 0:
		err = p.addLink(dir, name, info, at)
	case isTop:
		err = errSpecial
	}
	return p.explain(at, err)
}

func (p packer) explain(at place, err error) error {
	if at.depth == 0 {
		return withPath(p.Path, err)
	}
	return withPath(at.archived, err)
}

func (p packer) addDir(parent *os.Root, name string, info fs.FileInfo, at place) error {
	if at.depth >= maxDepth {
		return withPath(p.Path, errTooDeep)
	}
	if err := p.archive.WriteHeader(headerOf(tar.TypeDir, at.archived+"/", info)); err != nil || slices.Contains(p.Virtual, at.resolved) {
		return err
	}
	dir, err := openDir(parent, name)
	if err != nil {
		return p.explain(at, err)
	}
	defer dir.Close()
	listing, err := dir.Open(".")
	if err != nil {
		return p.explain(at, err)
	}
	defer listing.Close()
	for {
		const batch = 256 // A folder can have millions of names.
		names, err := listing.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return p.explain(at, err)
		}
		slices.Sort(names)
		for _, child := range names {
			if err := p.add(dir, child, at.child(child)); err != nil {
				return err
			}
		}
	}
}

// addFile copies as much as the file has when it is opened, so a log that grows is no trouble.
func (p packer) addFile(dir *os.Root, name string, at place) error {
	file, err := p.Open(dir, name, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	} else if info.IsDir() {
		return syscall.EISDIR
	}
	header := headerOf(tar.TypeReg, at.archived, info)
	header.Size = info.Size()
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(p.archive, file, header.Size); !errors.Is(err, io.EOF) {
		return err
	}
	return errShrunk
}

func (p packer) addLink(dir *os.Root, name string, info fs.FileInfo, at place) error {
	target, err := dir.Readlink(name)
	if err != nil {
		return err
	}
	header := headerOf(tar.TypeSymlink, at.archived, info)
	header.Linkname = filepath.ToSlash(target)
	return p.archive.WriteHeader(header)
}

// headerOf leaves out the owner, and the set-user-ID bit and its kin: a copy belongs to whoever receives it.
func headerOf(kind byte, name string, info fs.FileInfo) *tar.Header {
	return &tar.Header{Typeflag: kind, Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
}
