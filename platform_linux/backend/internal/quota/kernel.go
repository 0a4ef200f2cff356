//go:build linux

package quota

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are from linux/quota.h, linux/fs.h and xfs/xfs_fs.h, and x/sys has none of them.
const (
	getQuota     = 0x800007 // Q_GETQUOTA
	setQuota     = 0x800008 // Q_SETQUOTA
	getNextQuota = 0x800009 // Q_GETNEXTQUOTA
	projectQuota = 2        // PRJQUOTA
	limitsValid  = 1 | 4    // QIF_LIMITS
	blockBytes   = 1024     // QIF_DQBLKSIZE

	getAttributes  = 0x801c581f // FS_IOC_FSGETXATTR
	setAttributes  = 0x401c5820 // FS_IOC_FSSETXATTR
	inheritProject = 0x200      // FS_XFLAG_PROJINHERIT

	freeEOFBlocks = 0x8080583a // XFS_IOC_FREE_EOFBLOCKS
	eofSync       = 1          // XFS_EOF_FLAGS_SYNC
	eofByProject  = 8          // XFS_EOF_FLAGS_PRID
)

// dquot is struct if_nextdqblk, which is struct if_dqblk with an ID in its padding.
type dquot struct {
	hardBlocks, softBlocks, bytes  uint64
	hardInodes, softInodes, inodes uint64
	_                              [2]uint64
	valid, id                      uint32
}

// attributes is struct fsxattr.
type attributes struct {
	flags   uint32
	_       [2]uint32
	project Project
	_       [3]uint32
}

// eofBlocks is struct xfs_fs_eofblocks.
type eofBlocks struct {
	version, flags uint32
	_              [2]uint32
	project        Project
	_              [27]uint32
}

func withFolder(dir, call string, use func(fd uintptr) unix.Errno) error {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	if errno := use(folder.Fd()); errno != 0 {
		return &os.PathError{Op: call, Path: dir, Err: errno}
	}
	return nil
}

// control needs Linux 5.14. Before that the call wants the block device, which a container does not have.
func (f *FileSystem) control(command uintptr, project Project, quota *dquot) error {
	return withFolder(f.Dir, "quotactl", func(fd uintptr) unix.Errno {
		_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, fd, command<<8|projectQuota, uintptr(project), uintptr(unsafe.Pointer(quota)), 0, 0)
		return errno
	})
}

func (f *FileSystem) get(project Project) (found dquot, err error) {
	if err = f.control(getQuota, project, &found); errors.Is(err, unix.ENOENT) { // XFS's word for all zeros
		return dquot{}, nil
	}
	return found, err
}

func (f *FileSystem) next(from Project) (found dquot, err error) {
	err = f.control(getNextQuota, from, &found)
	return found, err
}

func (f *FileSystem) set(project Project, limits dquot) error {
	limits.valid = limitsValid
	return f.control(setQuota, project, &limits)
}

func ioctl[T any](dir string, request uintptr, argument *T) error {
	return withFolder(dir, "ioctl", func(fd uintptr) unix.Errno {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(unsafe.Pointer(argument)))
		return errno
	})
}

func projectOf(dir string) (Project, error) {
	var found attributes
	err := ioctl(dir, getAttributes, &found)
	return found.project, err
}

// Add puts a folder in the project, and all that is made in it from now on.
func (p Project) Add(dir string) error {
	var wanted attributes
	if err := ioctl(dir, getAttributes, &wanted); err != nil {
		return err
	}
	wanted.project = p
	wanted.flags |= inheritProject
	return ioctl(dir, setAttributes, &wanted)
}

// dropPreallocation has XFS give back the blocks that it sets aside past the end of a
// growing file. They count as used, and can be as many again as the file has.
// Other file systems set none aside, and refuse the call.
func (f *FileSystem) dropPreallocation(project Project) {
	_ = ioctl(f.Dir, freeEOFBlocks, &eofBlocks{version: 1, flags: eofSync | eofByProject, project: project})
}
