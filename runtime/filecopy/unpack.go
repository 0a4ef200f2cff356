package filecopy

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

var (
	errNoFolder    = errors.New("there is no such directory; make it first")
	errFolderOver  = errors.New("it is not a directory, and a directory cannot replace it")
	errFileOver    = errors.New("it is a directory, and a file cannot replace it")
	errSpecialOver = errors.New("it is a device, a FIFO or a socket, and is not replaced")
	errOutside     = errors.New("the archive has this name, which is outside what was to be copied")
)

// Destination is where a copy goes.
type Destination struct {
	Tree Tree
	// Path is a folder to copy into, or else what the copy is to be called.
	Path string
	// Name is the Name of the source that Pack was given. It is empty for any other
	// archive, all of which is then unpacked in the folder at Path.
	Name string
}

// Unpack reads an archive to its end. A file is replaced only once its new content is whole.
// Folders that are there already keep their owners and modes, and their other files.
func Unpack(from io.Reader, to Destination) error {
	archive := tar.NewReader(from)
	first, err := archive.Next()
	if errors.Is(err, io.EOF) {
		return errors.New("the archive is empty")
	} else if err != nil {
		return notAnArchive(err)
	}
	root, name, err := to.open(first.Typeflag == tar.TypeDir)
	if err != nil {
		return withPath(to.Path, err)
	}
	defer root.Close()
	u := &unpacker{archive: archive, root: root, top: "."}
	if to.Name == "" {
		err = u.addAll(first)
	} else {
		err = u.addRenamed(first, name)
	}
	if err != nil {
		return err
	}
	// The end of the archive is not that of its stream, which may yet fail.
	_, err = io.Copy(io.Discard, from)
	return err
}

func notAnArchive(err error) error {
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("this is not a whole tar archive: %w", err)
	}
	return err
}

// open returns the folder that the copy is made in, and its name there.
func (d Destination) open(sourceIsFolder bool) (_ *os.Root, name string, err error) {
	if d.Name != "" && (!filepath.IsLocal(d.Name) || filepath.Base(d.Name) != d.Name) {
		return nil, "", fmt.Errorf("%q is not a file's name", d.Name)
	}
	resolved, err := d.Tree.Resolve(d.Path)
	if err != nil {
		return nil, "", err
	}
	root, err := d.Tree.OpenDir(resolved)
	switch {
	case err == nil:
		return root, d.Name, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, "", err
	case d.Name == "", MeansFolder(d.Path) && !sourceIsFolder:
		return nil, "", errNoFolder
	}
	root, err = d.Tree.OpenDir(filepath.Dir(resolved))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		err = errors.New("the directory that it is to be in does not exist; create that directory first")
	}
	return root, filepath.Base(resolved), err
}

type unpacker struct {
	archive *tar.Reader
	// root has what is beneath top in the archive.
	root *os.Root
	top  string
	// made has the folders that we have made and are still filling, each inside the one before.
	made []folder
}

// folder is a new one, which gets its mode and its time once it has its files.
type folder struct {
	root   *os.Root
	name   string
	header *tar.Header
}

// addRenamed gives the first entry another name. All others must be beneath it, so
// that an archive cannot reach the files beside the one that was asked for.
func (u *unpacker) addRenamed(first *tar.Header, name string) error {
	if first.Typeflag != tar.TypeDir {
		if err := u.add(first, name); err != nil {
			return withPath(name, err)
		}
		if extra, err := u.archive.Next(); err == nil {
			return withPath(extra.Name, errOutside)
		} else if !errors.Is(err, io.EOF) {
			return notAnArchive(err)
		}
		return nil
	}
	if err := u.add(first, name); err != nil {
		return withPath(name, err)
	}
	root, err := openDir(u.root, name)
	if err != nil {
		return withPath(name, err)
	}
	defer root.Close()
	inner := &unpacker{archive: u.archive, root: root, top: filepath.FromSlash(first.Name)}
	if err := inner.addAll(nil); err != nil {
		return err
	}
	return u.finishFolders("")
}

// addAll adds the rest of the archive, after the entry whose header has been read, if there is one.
func (u *unpacker) addAll(header *tar.Header) (err error) {
	for {
		if header != nil && header.Typeflag != tar.TypeXGlobalHeader {
			if err := u.addBeneathTop(header); err != nil {
				return withPath(header.Name, err)
			}
		}
		if header, err = u.archive.Next(); errors.Is(err, io.EOF) {
			return u.finishFolders("")
		} else if err != nil {
			return notAnArchive(err)
		}
	}
}

func (u *unpacker) addBeneathTop(header *tar.Header) error {
	name, err := u.nameOf(header.Name)
	if err != nil {
		return err
	}
	if err := u.finishFolders(name); err != nil {
		return err
	}
	err = u.add(header, name)
	if errors.Is(err, fs.ErrNotExist) && u.root.MkdirAll(filepath.Dir(name), 0o755) == nil {
		err = u.add(header, name) // An archive need not have entries for its folders.
	}
	return err
}

// nameOf turns a name in the archive into one in root. As tar does, it takes no notice of a leading slash.
func (u *unpacker) nameOf(archived string) (string, error) {
	name, err := filepath.Rel(u.top, filepath.FromSlash(strings.TrimLeft(archived, "/")))
	if err != nil || !filepath.IsLocal(name) {
		return "", errOutside
	}
	return name, nil
}

func (u *unpacker) add(header *tar.Header, name string) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return u.addFolder(header, name)
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.replace(name, func(draft string) error { return u.writeFile(header, draft) })
	case tar.TypeSymlink:
		return u.replace(name, func(draft string) error { return u.root.Symlink(filepath.FromSlash(header.Linkname), draft) })
	case tar.TypeLink:
		original, err := u.nameOf(header.Linkname)
		if err != nil {
			return err
		}
		return u.replace(name, func(draft string) error { return u.root.Link(original, draft) })
	default:
		return errSpecial
	}
}

func (u *unpacker) addFolder(header *tar.Header, name string) error {
	if len(u.made) >= maxDepth {
		return errTooDeep
	}
	err := u.root.Mkdir(name, 0o700)
	if err == nil {
		u.made = append(u.made, folder{root: u.root, name: name, header: header})
		return nil
	}
	if info, statErr := u.root.Stat(name); statErr == nil && info.IsDir() {
		return nil
	} else if errors.Is(err, fs.ErrExist) {
		return errFolderOver
	}
	return err
}

// finishFolders is for those that the next entry is not in. With no next entry, that is all.
func (u *unpacker) finishFolders(next string) error {
	for len(u.made) > 0 {
		last := u.made[len(u.made)-1]
		if strings.HasPrefix(next, last.name+string(filepath.Separator)) {
			break
		}
		u.made = u.made[:len(u.made)-1]
		if err := last.finish(); err != nil {
			return withPath(last.header.Name, err)
		}
	}
	return nil
}

// finish works on the folder itself. By its name it could meet a link that has been put in its place.
func (f folder) finish() error {
	dir, err := openDir(f.root, f.name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Chtimes(".", time.Time{}, f.header.ModTime); err != nil {
		return err
	}
	return dir.Chmod(".", f.header.FileInfo().Mode().Perm())
}

// replace makes a file under another name and renames it. So a copy that fails leaves
// the old file whole, and a link that has the name is replaced and not written through.
func (u *unpacker) replace(name string, create func(draft string) error) error {
	switch old, err := u.root.Lstat(name); {
	case err != nil:
	case old.IsDir():
		return errFileOver
	case !old.Mode().IsRegular() && old.Mode()&fs.ModeSymlink == 0:
		return errSpecialOver
	}
	draft := filepath.Join(filepath.Dir(name), ".taskctl-cp-"+rand.Text())
	// A rename also leaves the draft if both are hard links to one file.
	defer func() { _ = u.root.Remove(draft) }()
	if err := create(draft); err != nil {
		return err
	}
	err := u.root.Rename(draft, name)
	if errors.Is(err, syscall.EBUSY) {
		return errors.New("it is a mount, which cannot be replaced; write to it with `taskctl exec`")
	}
	return err
}

func (u *unpacker) writeFile(header *tar.Header, name string) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, u.archive); err != nil {
		return notAnArchive(err)
	}
	if err := file.Chmod(header.FileInfo().Mode().Perm()); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return u.root.Chtimes(name, time.Time{}, header.ModTime)
}
