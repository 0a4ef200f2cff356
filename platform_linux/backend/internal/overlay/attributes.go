//go:build linux

package overlay

import (
	"archive/tar"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"
)

const (
	paxXattrPrefix = "SCHILY.xattr."
	defaultACL     = "system.posix_acl_default"
	// hardLink stands in a mode for the type of a file that has no type of its own.
	hardLink = 0
)

// place is a name in an open folder, or a whole path. No link is followed at its end.
type place struct {
	folder int
	name   string
}

func placeOf(path string) place { return place{folder: unix.AT_FDCWD, name: path} }

// path is for the calls that take no descriptor of a folder.
func (p place) path() string {
	if p.folder == unix.AT_FDCWD {
		return p.name
	}
	return "/proc/self/fd/" + strconv.Itoa(p.folder) + "/" + p.name
}

func (p place) setModified(modified unix.Timespec) error {
	return unix.UtimesNanoAt(p.folder, p.name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// isImages is true of an extended attribute that an image may set. The trusted ones would let it
// steer overlayfs, and a file's SELinux label is the host's to give.
func isImages(xattr string) bool {
	return !strings.HasPrefix(xattr, "trusted.") && xattr != "security.selinux"
}

func (p place) xattrs() (map[string]string, error) {
	names, err := sysx.LListxattr(p.path())
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return nil, err
	}
	all := map[string]string{}
	for _, name := range names {
		if !isImages(name) {
			continue
		}
		value, err := sysx.LGetxattr(p.path(), name)
		if err != nil {
			return nil, err
		}
		all[name] = string(value)
	}
	return all, nil
}

func (p place) clearXattrs() error {
	all, err := p.xattrs()
	for name := range all {
		err = errors.Join(err, unix.Lremovexattr(p.path(), name))
	}
	return err
}

// attributes are all of a file but its name and content.
type attributes struct {
	// mode has the file's type too.
	mode               uint32
	uid, gid           uint32
	accessed, modified unix.Timespec
	xattrs             map[string]string
}

func attributesOf(entry *tar.Header) (attributes, error) {
	for _, number := range []int64{int64(entry.Uid), int64(entry.Gid), entry.Devmajor, entry.Devminor} {
		if number < 0 || number >= math.MaxUint32 {
			return attributes{}, fmt.Errorf("its owner, group or device has the number %d, which Linux has not", number)
		}
	}
	a := attributes{mode: typeOf(entry) | uint32(entry.Mode)&0o7777, uid: uint32(entry.Uid), gid: uint32(entry.Gid), modified: timespec(entry.ModTime)}
	a.accessed = a.modified
	if entry.AccessTime.After(entry.ModTime) {
		a.accessed = timespec(entry.AccessTime)
	}
	for key, value := range entry.PAXRecords {
		if name, isXattr := strings.CutPrefix(key, paxXattrPrefix); isXattr && isImages(name) {
			if a.xattrs == nil {
				a.xattrs = map[string]string{}
			}
			a.xattrs[name] = value
		}
	}
	return a, nil
}

func timespec(t time.Time) unix.Timespec {
	return unix.Timespec{Sec: t.Unix(), Nsec: int64(t.Nanosecond())}
}

// typeOf takes a type that it does not know for a regular file, as POSIX asks.
func typeOf(entry *tar.Header) uint32 {
	switch entry.Typeflag {
	case tar.TypeDir, typeGNUDumpDir:
		return unix.S_IFDIR
	case tar.TypeLink:
		return hardLink
	case tar.TypeSymlink:
		return unix.S_IFLNK
	case tar.TypeChar:
		return unix.S_IFCHR
	case tar.TypeBlock:
		return unix.S_IFBLK
	case tar.TypeFifo:
		return unix.S_IFIFO
	}
	if strings.HasSuffix(entry.Name, "/") { // Old tars have no type for a folder.
		return unix.S_IFDIR
	}
	return unix.S_IFREG
}

// apply sets the owner first, since that clears set-user-ID bits and capabilities.
func (a attributes) apply(at place) error {
	var now unix.Stat_t
	if err := unix.Fstatat(at.folder, at.name, &now, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	hasOtherOwner := now.Uid != a.uid || now.Gid != a.gid
	if hasOtherOwner {
		if err := unix.Fchownat(at.folder, at.name, int(a.uid), int(a.gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return fmt.Errorf("give it to %d:%d: %w", a.uid, a.gid, err)
		}
	}
	kind := now.Mode & unix.S_IFMT
	for name, value := range a.xattrs {
		err := unix.Lsetxattr(at.path(), name, []byte(value), 0)
		// Archives from macOS have names that Linux lacks, and only files and folders can have a user's.
		isImpossible := errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.EPERM) && kind != unix.S_IFREG && kind != unix.S_IFDIR
		if err != nil && !isImpossible {
			return fmt.Errorf("set its attribute %.100q: %w", name, err)
		}
	}
	// A link has no mode, and the call would follow it.
	if kind != unix.S_IFLNK && (now.Mode != a.mode || hasOtherOwner || len(a.xattrs) > 0) {
		if err := unix.Fchmodat(at.folder, at.name, a.mode&0o7777, 0); err != nil {
			return err
		}
	}
	return unix.UtimesNanoAt(at.folder, at.name, []unix.Timespec{a.accessed, a.modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// copyAttributes gives one folder those of another.
func copyAttributes(to, from string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(from, &stat); err != nil {
		return err
	}
	xattrs, err := placeOf(from).xattrs()
	if err != nil {
		return err
	}
	if err := placeOf(to).clearXattrs(); err != nil {
		return err
	}
	return attributes{mode: stat.Mode, uid: stat.Uid, gid: stat.Gid, accessed: stat.Atim, modified: stat.Mtim, xattrs: xattrs}.apply(placeOf(to))
}

// keepingTime runs a change to a folder's entries, which is not to show in the folder's time.
func keepingTime(folder string, change func() error) error {
	var stat unix.Stat_t
	if err := unix.Lstat(folder, &stat); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return placeOf(folder).setModified(stat.Mtim)
}
