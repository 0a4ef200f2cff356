//go:build windows

// Package files is the disk.OS of Windows.
//
// taskletd, the keeper and the helpers may all use it.
package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"unsafe"

	"tasklet/runtime/disk"

	"github.com/Microsoft/go-winio"
	"golang.org/x/sys/windows"
)

var wholeVolume = regexp.MustCompile(`Volume\{[^}]*\}\\?$`)

// Disk is this host's.
var Disk = disk.Disk{OS: system{}}

type system struct{}

func (system) Space(dir string) (space disk.Space, err error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return space, err
	}
	err = windows.GetDiskFreeSpaceEx(name, &space.Free.Bytes, &space.Total.Bytes, nil)
	return space, err
}

// Allocate relies on NTFS, where a file has holes only if it is marked as sparse.
func (system) Allocate(file *os.File, size int64) error { return file.Truncate(size) }

func (system) Links(file *os.File) (uint64, error) {
	var info windows.ByHandleFileInformation
	err := windows.GetFileInformationByHandle(windows.Handle(file.Fd()), &info)
	return uint64(info.NumberOfLinks), err
}

// node is an open file, folder or link. Each is opened from its parent's
// handle, so no path is resolved twice and none is too long.
type node struct {
	*os.File
	parent *node
	info   windows.ByHandleFileInformation
}

func openParent(dir string) (*node, error) {
	file, err := os.Open(filepath.Dir(dir))
	return &node{File: file}, err
}

func (n *node) open(name string, access uint32) (*node, error) {
	objectName, err := windows.NewNTUnicodeString(name)
	if err != nil {
		return nil, err
	}
	attributes := windows.OBJECT_ATTRIBUTES{RootDirectory: n.handle(), ObjectName: objectName}
	attributes.Length = uint32(unsafe.Sizeof(attributes))
	var handle windows.Handle
	err = windows.NtCreateFile(&handle, access|windows.FILE_READ_ATTRIBUTES|windows.SYNCHRONIZE, &attributes, &windows.IO_STATUS_BLOCK{},
		nil, 0, windows.FILE_SHARE_READ|windows.FILE_SHARE_WRITE|windows.FILE_SHARE_DELETE, windows.FILE_OPEN,
		windows.FILE_OPEN_REPARSE_POINT|windows.FILE_OPEN_FOR_BACKUP_INTENT|windows.FILE_SYNCHRONOUS_IO_NONALERT, 0, 0)
	if status, ok := errors.AsType[windows.NTStatus](err); ok {
		return nil, status.Errno()
	}
	child := &node{File: os.NewFile(uintptr(handle), name), parent: n}
	if err := windows.GetFileInformationByHandle(handle, &child.info); err != nil {
		child.Close()
		return nil, err
	}
	return child, nil
}

func (n *node) handle() windows.Handle { return windows.Handle(n.Fd()) }

func (n *node) isLink() bool { return n.info.FileAttributes&windows.FILE_ATTRIBUTE_REPARSE_POINT != 0 }

func (n *node) isFolder() bool {
	return n.info.FileAttributes&windows.FILE_ATTRIBUTE_DIRECTORY != 0 && !n.isLink()
}

// isMount tells a mounted volume from a junction, which has the same tag.
func (n *node) isMount() bool {
	if !n.isLink() {
		return false
	}
	data := make([]byte, windows.MAXIMUM_REPARSE_DATA_BUFFER_SIZE)
	var size uint32
	if windows.DeviceIoControl(n.handle(), windows.FSCTL_GET_REPARSE_POINT, nil, 0, &data[0], uint32(len(data)), &size, nil) != nil {
		return false
	}
	point, err := winio.DecodeReparsePoint(data[:size])
	return err == nil && point.IsMountPoint && wholeVolume.MatchString(point.Target)
}

// each lists a folder, which must be opened again for that right.
func (n *node) each(ctx context.Context, visit func(name string) error) error {
	listing, err := n.parent.open(n.Name(), windows.FILE_LIST_DIRECTORY)
	if err != nil {
		return err
	}
	defer listing.Close()
	if !listing.isFolder() {
		return fs.ErrNotExist
	}
	return disk.EachName(ctx, listing.File, visit)
}

func (n *node) path(name string) string {
	for ; n.parent != nil; n = n.parent {
		name = n.Name() + `\` + name
	}
	return name
}

func (system) Measure(ctx context.Context, dir string, sum *disk.Tally) error {
	parent, err := openParent(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.measure(ctx, filepath.Base(dir), sum)
}

func (n *node) measure(ctx context.Context, name string, sum *disk.Tally) error {
	child, err := n.open(name, 0)
	if err != nil {
		return err
	}
	defer child.Close()
	sizes, err := winio.GetFileStandardInfo(child.File)
	if err != nil {
		return err
	}
	id := disk.FileID{Device: uint64(child.info.VolumeSerialNumber), Number: uint64(child.info.FileIndexHigh)<<32 | uint64(child.info.FileIndexLow)}
	if !sum.Add(id, sizes.AllocationSize, child.isFolder() || sizes.NumberOfLinks > 1) || !child.isFolder() {
		return nil
	}
	return child.each(ctx, func(name string) error {
		err := child.measure(ctx, name, sum)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
			return nil
		}
		return err
	})
}

func (system) RemoveOnce(dir string) error {
	parent, err := openParent(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	var failed disk.Failures
	parent.remove(filepath.Base(dir), &failed)
	return failed.First
}

func (n *node) remove(name string, failed *disk.Failures) {
	note := func(err error) { failed.Note(func() string { return n.path(name) }, err) }
	child, err := n.open(name, windows.DELETE|windows.FILE_WRITE_ATTRIBUTES)
	if err != nil {
		note(err)
		return
	}
	defer child.Close()
	if child.isMount() {
		note(disk.ErrMountPoint)
		return
	}
	if child.isFolder() {
		note(child.each(context.Background(), func(name string) error {
			child.remove(name, failed)
			return nil
		}))
	}
	if child.info.FileAttributes&windows.FILE_ATTRIBUTE_READONLY != 0 {
		note(winio.SetFileBasicInfo(child.File, &winio.FileBasicInfo{FileAttributes: windows.FILE_ATTRIBUTE_NORMAL}))
	}
	deleteOnClose := byte(1)
	note(windows.SetFileInformationByHandle(child.handle(), windows.FileDispositionInfo, &deleteOnClose, 1))
}

func (system) OpenRegular(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error) {
	if err := disk.RequireRegular(root.Lstat(name)); errors.Is(err, disk.ErrNotRegular) {
		return nil, err
	}
	return root.OpenFile(name, flags, mode)
}
