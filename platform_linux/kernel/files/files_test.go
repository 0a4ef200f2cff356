//go:build linux

package files_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/files"
	"tasklet/runtime/disk"
	"tasklet/runtime/disk/disktest"
)

func TestDisk(t *testing.T) { disktest.Run(t, files.Disk) }

func TestUsageCountsBlocks(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Truncate(disktest.Write(t, dir+"/sparse", disktest.Mebibyte), 1<<30))
	disktest.RequireUsage(t, files.Disk, dir, 1)
}

func TestLinksAreNotFollowed(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	precious := disktest.Write(t, outside+"/precious", disktest.Mebibyte)
	require.NoError(t, unix.Mkfifo(dir+"/fifo", 0o600))
	for name, target := range map[string]string{"top": outside, "folder": outside, "file": precious, "loop": "."} {
		require.NoError(t, os.Symlink(target, dir+"/"+name))
	}
	for _, path := range []string{dir + "/top/", dir} {
		disktest.RequireUsage(t, files.Disk, path, 0)
		require.NoError(t, files.Disk.RemoveTree(path))
		require.NoFileExists(t, filepath.Clean(path))
		require.FileExists(t, precious)
	}
}

// privateMounts gives the test's thread a mount namespace, which ends with it.
func privateMounts(t *testing.T) (mount func(source, target, kind string, flags uintptr)) {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skip("needs root:", err)
	}
	require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	return func(source, target, kind string, flags uintptr) {
		require.NoError(t, unix.Mount(source, target, kind, flags, "size=4m"))
		t.Cleanup(func() { require.NoError(t, unix.Unmount(target, 0)) })
	}
}

func TestMountsAreNotCrossed(t *testing.T) {
	for _, kind := range []string{"folder", "file", "tmpfs"} {
		t.Run(kind, func(t *testing.T) {
			mount, dir, outside := privateMounts(t), t.TempDir(), t.TempDir()
			own := []string{disktest.Write(t, dir+"/a/before", disktest.Mebibyte), disktest.Write(t, dir+"/z/after", 0)}
			point, precious := dir+"/a/point", dir+"/a/point/precious"
			switch kind {
			case "file":
				precious = disktest.Write(t, point, 0)
				mount(disktest.Write(t, outside+"/file", 0), point, "", unix.MS_BIND)
			case "folder":
				require.NoError(t, os.Mkdir(point, 0o755))
				mount(outside, point, "", unix.MS_BIND)
			default:
				require.NoError(t, os.Mkdir(point, 0o755))
				mount("tmpfs", point, "tmpfs", 0)
			}
			disktest.Write(t, precious, disktest.Mebibyte)
			disktest.RequireUsage(t, files.Disk, dir, 1)
			disktest.RequireUsage(t, files.Disk, point, 1)
			for _, top := range []string{point, dir} {
				err := files.Disk.RemoveTree(top)
				require.ErrorIs(t, err, disk.ErrMountPoint)
				require.ErrorContains(t, err, "point")
				require.FileExists(t, precious)
			}
			require.NoFileExists(t, own[0])
			require.NoDirExists(t, filepath.Dir(own[1]))
		})
	}
}

func TestSpaceOfAKnownFileSystem(t *testing.T) {
	mount, dir := privateMounts(t), t.TempDir()
	mount("tmpfs", dir, "tmpfs", 0)
	disktest.Write(t, dir+"/file", disktest.Mebibyte)
	reserve := disk.Reserve{Disk: files.Disk, Dir: dir + "/reserve"}
	require.NoError(t, reserve.Resize(disk.Bytes, 2*disktest.Mebibyte))
	space, err := files.Disk.Space(dir)
	require.NoError(t, err)
	require.EqualValues(t, 4*disktest.Mebibyte, space.Total.Bytes)
	require.EqualValues(t, disktest.Mebibyte, space.Free.Bytes)
	require.EqualValues(t, 4, space.Total.Inodes-space.Free.Inodes)
}

func TestTheNextWriteToAFileSystemIsReported(t *testing.T) {
	mount, dir := privateMounts(t), t.TempDir()
	mount("tmpfs", dir, "tmpfs", 0)
	path := disktest.Write(t, dir+"/a/b/file", 1)
	written, err := files.Disk.OS.(disk.WriteWatcher).NextWrite(t.Context(), dir)
	if errors.Is(err, unix.EPERM) {
		t.Skip("needs CAP_SYS_ADMIN on the host")
	}
	require.NoError(t, err)
	disktest.Write(t, path, 2)
	<-written
}

func TestTreeDeeperThanPathsAndDescriptorsAllow(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for range 3000 {
		require.NoError(t, errors.Join(unix.Mkdir("d", 0o755), unix.Chdir("d")))
	}
	before, err := files.Disk.Usage(t.Context(), dir)
	require.NoError(t, err)
	disktest.Write(t, "bottom", disktest.Mebibyte)
	require.NoError(t, unix.Chdir(dir))

	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: limit.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	disktest.RequireUsage(t, files.Disk, dir, float64(before.Bytes)/disktest.Mebibyte+1)
	require.NoError(t, files.Disk.RemoveTree(dir+"/d"))
	require.NoDirExists(t, dir+"/d")
}

func TestUnreadableFolders(t *testing.T) {
	// Without its capabilities, root is bound by modes like anyone.
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	require.NoError(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"closed": 0, "listable": 0o400, "read-only": 0o500, "open": 0o700} {
		disktest.Write(t, dir+"/a/"+name+"/sub/file", disktest.Mebibyte)
		require.NoError(t, os.Chmod(dir+"/a/"+name, mode))
	}
	disktest.RequireUsage(t, files.Disk, dir, 2)
	require.NoError(t, files.Disk.RemoveTree(dir))
	require.NoDirExists(t, dir)
}

// A task swaps folders for links to the outside, and moves folders out from under the walk.
func TestTreeThatChangesMeanwhile(t *testing.T) {
	outside := t.TempDir()
	var precious []string
	for i := range 4 {
		precious = append(precious, disktest.Write(t, fmt.Sprintf("%s/%d/precious", outside, i), disktest.Mebibyte))
	}
	for range 100 {
		dir := t.TempDir()
		for i := range 4 {
			disktest.Write(t, fmt.Sprintf("%s/%d/sub/file", dir, i), 0)
		}
		require.NoError(t, os.Symlink(outside, dir+"/link"))
		var stop atomic.Bool
		var task sync.WaitGroup
		task.Go(func() {
			for !stop.Load() {
				_ = unix.Renameat2(unix.AT_FDCWD, dir+"/0", unix.AT_FDCWD, dir+"/link", unix.RENAME_EXCHANGE)
				_, _ = os.Rename(dir+"/1", outside+"/moved"), os.Rename(outside+"/moved", dir+"/1")
			}
		})
		usage, err := files.Disk.Usage(t.Context(), dir)
		_ = files.Disk.RemoveTree(dir)
		stop.Store(true)
		task.Wait()
		require.NoError(t, err)
		require.Less(t, usage.Bytes, uint64(disktest.Mebibyte))
		require.NoError(t, errors.Join(files.Disk.RemoveTree(dir), files.Disk.RemoveTree(outside+"/moved")))
		for _, path := range precious {
			require.FileExists(t, path)
		}
	}
}
