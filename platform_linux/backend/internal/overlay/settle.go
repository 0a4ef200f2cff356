//go:build linux

package overlay

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

// maxLinkedFolders bounds the links of the layers beneath through which one layer writes.
const maxLinkedFolders = 1000

// settle makes a draft fit the layers beneath, so that the stack shows what tar would have made of
// the archive in their files.
func (d *draft) settle() error {
	if d.hasRemovals {
		if err := d.applyRemovals("/", d.Parents); err != nil {
			return err
		}
	}
	// Moving files through links can imply more folders, though none of them at a link.
	for d.hasImpliedFolders {
		d.hasImpliedFolders = false
		var linked []string
		if err := d.settleFolders("/", d.Parents, &linked); err != nil {
			return err
		}
		for i, name := range linked {
			if err := d.moveInto(name, d.asidePath(i)); err != nil {
				return fmt.Errorf("%.200q: %w", name, err)
			}
		}
	}
	if d.hasLooseLinks {
		return d.settleLinks("/")
	}
	return nil
}

// applyRemovals hides what the whiteouts in a folder name. A whiteout follows no link: kaniko writes
// them for the files of a folder that a link has replaced, and does not mean those that it leads to.
func (d *draft) applyRemovals(folder string, beneath stack) error {
	notes := filepath.Join(d.removals, folder)
	if _, err := os.Lstat(filepath.Join(notes, opaqueName)); err == nil {
		return d.hideAll(folder, beneath)
	}
	return eachEntry(d.ctx, notes, func(note fs.DirEntry) error {
		name := path.Join(folder, note.Name())
		below, err := beneath.child(note.Name())
		switch {
		case err != nil:
			return err
		case !below.exists():
			// overlayfs would list a whiteout in a folder that no other layer has.
			return nil
		case !note.IsDir():
			return d.hide(name)
		case len(below.folders) == 0 || d.hides(name):
			return nil
		}
		return d.applyRemovals(name, below.folders)
	})
}

// hides is true if the draft has something under a name that hides the layers beneath.
func (d *draft) hides(name string) bool {
	info, err := os.Lstat(d.path(name))
	return err == nil && (!info.IsDir() || hasMark(d.path(name), opaqueMark))
}

// hide removes a name of the layers beneath. What the draft itself has there stays.
func (d *draft) hide(name string) error {
	own := d.path(name)
	if info, err := os.Lstat(own); err == nil && info.IsDir() {
		// It is a new folder, and so takes nothing from the old one.
		if err := removeImpliedMark(own); err != nil {
			return err
		}
		return setMark(own, opaqueMark, "y")
	} else if err == nil {
		return nil
	}
	if err := d.makeFolders(path.Dir(name)); err != nil {
		return err
	}
	return keepingTime(filepath.Dir(own), func() error { return unix.Mknod(own, unix.S_IFCHR, 0) })
}

// hideAll empties a folder of the layers beneath.
func (d *draft) hideAll(folder string, beneath stack) error {
	if folder != "/" {
		if err := d.makeFolders(folder); err != nil {
			return err
		}
		return setMark(d.path(folder), opaqueMark, "y")
	}
	// overlayfs does not look for the mark on a layer's root.
	for _, layer := range beneath {
		if err := eachEntry(d.ctx, layer, func(entry fs.DirEntry) error { return d.hide("/" + entry.Name()) }); err != nil {
			return err
		}
	}
	return nil
}

// settleFolders gives each implied folder the attributes that it has in the layers beneath. If they
// have a link there, such as /lib in Debian, the folder would hide that link. It is then set aside,
// and its name is added to linked.
func (d *draft) settleFolders(folder string, beneath stack, linked *[]string) error {
	return eachEntry(d.ctx, d.path(folder), func(entry fs.DirEntry) error {
		if !entry.IsDir() {
			return nil
		}
		name := path.Join(folder, entry.Name())
		own := d.path(name)
		below, err := beneath.child(entry.Name())
		if err != nil {
			return err
		}
		if hasMark(own, impliedMark) {
			if below.isLink() {
				return d.setAside(name, linked)
			}
			if err := adopt(own, below); err != nil {
				return err
			}
		}
		if hasMark(own, opaqueMark) {
			below.folders = nil
		}
		return d.settleFolders(name, below.folders, linked)
	})
}

// adopt ends a folder's being implied.
func adopt(own string, below visible) error {
	if len(below.folders) > 0 {
		if err := copyAttributes(own, below.path); err != nil {
			return err
		}
	}
	return removeImpliedMark(own)
}

func (d *draft) asidePath(i int) string { return filepath.Join(d.Scratch, "linked"+strconv.Itoa(i)) }

func (d *draft) setAside(name string, linked *[]string) error {
	if len(*linked) == maxLinkedFolders {
		return runtime.Refuse("it writes through more links of the layers beneath than the limit of %d; give it entries for its directories", maxLinkedFolders)
	}
	aside := d.asidePath(len(*linked))
	*linked = append(*linked, name)
	return keepingTime(d.path(path.Dir(name)), func() error { return os.Rename(d.path(name), aside) })
}

// merged is the draft on top of the layers beneath.
func (d *draft) merged() stack { return append(stack{d.Dir}, d.Parents...) }

// moveInto moves all that is in the folder from to where a name leads, and removes that folder.
func (d *draft) moveInto(name, from string) error {
	folder, err := d.merged().resolve(name)
	if err != nil {
		return err
	}
	if err := d.makeFolders(folder); err != nil {
		return err
	}
	if err := eachEntry(d.ctx, from, func(entry fs.DirEntry) error {
		source := filepath.Join(from, entry.Name())
		target := path.Join(folder, entry.Name())
		if entry.IsDir() && hasMark(source, impliedMark) {
			return d.moveInto(target, source)
		}
		if entry.IsDir() {
			return d.mergeFolder(target, source)
		}
		return d.replace(target, func(own string) error { return os.Rename(source, own) })
	}); err != nil {
		return err
	}
	return os.Remove(from)
}

// mergeFolder is moveInto for a folder that the archive has an entry for, which replaces any link.
func (d *draft) mergeFolder(name, from string) error {
	if err := d.makeFolders(name); err != nil {
		return err
	}
	if err := removeImpliedMark(d.path(name)); err != nil {
		return err
	}
	if err := copyAttributes(d.path(name), from); err != nil {
		return err
	}
	return d.moveInto(name, from)
}

// replace removes what the draft has under a name, and has create put a file at that path.
func (d *draft) replace(name string, create func(own string) error) error {
	own := d.path(name)
	return keepingTime(filepath.Dir(own), func() error {
		if err := os.RemoveAll(own); err != nil {
			return err
		}
		return create(own)
	})
}

// settleLinks replaces the stand-ins for hard links.
func (d *draft) settleLinks(folder string) error {
	return eachEntry(d.ctx, d.path(folder), func(entry fs.DirEntry) error {
		name := path.Join(folder, entry.Name())
		if entry.IsDir() {
			return d.settleLinks(name)
		} else if entry.Type() != fs.ModeSocket {
			return nil
		}
		target, err := sysx.LGetxattr(d.path(name), string(targetMark))
		if err != nil {
			return err
		}
		// Failing the layers beneath, it may be a file that came later in the archive.
		for _, layers := range []stack{d.Parents, d.merged()} {
			found, err := layers.find(string(target))
			if err != nil {
				return err
			}
			if found.exists() && found.info.Mode()&(fs.ModeDir|fs.ModeSocket) == 0 {
				return d.replace(name, func(own string) error { return os.Link(found.path, own) })
			}
		}
		return fmt.Errorf("%.200q is a hard link to %.200q, which is no file of the image", name, target)
	})
}
