//go:build linux

package hostcheck

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"tasklet/runtime/hostreport"
)

func checkKernel(_ context.Context, c *hostreport.Check) {
	release := read("/proc/sys/kernel/osrelease")
	judgeRelease(c, release)
	if fd, err := unix.PidfdOpen(os.Getpid(), 0); err != nil {
		c.Fail("pidfd_open fails: "+err.Error(), "allow pidfd_open and pidfd_send_signal in the seccomp profile that taskletd runs under")
	} else {
		_ = unix.Close(fd)
	}
	// A module is loaded at the first mount.
	if !slices.Contains(strings.Fields(read("/proc/filesystems")), "overlay") && !strings.Contains(read("/lib/modules/"+release+"/modules.dep"), "/overlay.ko") {
		c.Warn("images cannot run: the kernel has no overlayfs", "run `modprobe overlay`, or use a kernel with CONFIG_OVERLAY_FS")
	}
	for _, namespace := range []string{"ipc", "net", "pid", "uts"} {
		if _, err := os.Lstat("/proc/self/ns/" + namespace); err != nil {
			c.Warn("images cannot run: the kernel has no "+namespace+" namespaces", "use a kernel with CONFIG_"+strings.ToUpper(namespace)+"_NS")
		}
	}
	if !strings.Contains(read("/proc/self/status"), "\nSeccomp:") {
		c.Warn("containers cannot have a seccomp profile", "use a kernel with CONFIG_SECCOMP_FILTER")
	}
}

func judgeRelease(c *hostreport.Check, release string) {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	switch version := []int{major, minor}; {
	case err != nil:
		c.Warn("the kernel's version cannot be read from /proc", "mount /proc")
	case slices.Compare(version, []int{5, 7}) < 0:
		c.Fail("Linux "+release+" is too old", "upgrade to Linux 5.7 or later")
	case slices.Compare(version, []int{6, 15}) < 0:
		c.OK("Linux %s; before 6.15, killing the keeper can lose an exit status", release)
	default:
		c.OK("Linux %s", release)
	}
}

// nearlyFull is the share of PIDs, disk or inodes in use from which there is a warning.
const nearlyFull = 0.9

func (h checker) checkLimits(ctx context.Context, c *hostreport.Check) {
	h.checkOpenFiles(ctx, c)
	_, threads, _ := strings.Cut(read("/proc/loadavg"), "/")
	threads, _, _ = strings.Cut(threads, " ")
	judgeThreads(c, number(threads), number(read("/proc/sys/kernel/pid_max")), number(read("/proc/sys/kernel/threads-max")))
}

func number(text string) uint64 {
	value, _ := strconv.ParseUint(text, 10, 64)
	return value
}

func judgeThreads(c *hostreport.Check, used, pidMax, threadsMax uint64) {
	most := pidMax
	setting := "kernel.pid_max"
	if threadsMax < pidMax {
		most = threadsMax
		setting = "kernel.threads-max"
	}
	detail := fmt.Sprintf("%d of %d processes and threads in use", used, most)
	if float64(used) >= nearlyFull*float64(most) {
		c.Warn(detail, "raise "+setting+" with sysctl, and give tasks a --pids-limit")
	} else {
		c.OK("%s", detail)
	}
}

func (h checker) checkFolders(_ context.Context, c *hostreport.Check) {
	if disk, usable := checkFolder(c, "--data-dir", h.config.DataDir); usable && disk.Type == unix.OVERLAYFS_SUPER_MAGIC {
		c.Warn("images cannot run: "+h.config.DataDir+" is on an overlay", "put --data-dir on a file system such as ext4 or xfs; in a container, on a volume")
	}
	checkFolder(c, "--run-dir", h.config.RunDir)
}

// checkFolder judges a folder that does not exist yet by where it would be made.
func checkFolder(c *hostreport.Check, flag, dir string) (disk unix.Statfs_t, usable bool) {
	existing := nearestExisting(dir)
	if err := errors.Join(unix.Access(existing+"/", unix.W_OK|unix.X_OK), unix.Statfs(existing, &disk)); err != nil {
		c.Fail(fmt.Sprintf("cannot write to %s: %v", existing, err), "run as root, or choose another "+flag)
		return disk, false
	}
	judgeDisk(c, flag, dir, disk)
	return disk, true
}

func nearestExisting(path string) string {
	for {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

func judgeDisk(c *hostreport.Check, flag, dir string, disk unix.Statfs_t) {
	short := func(free, all uint64) bool { return float64(free) < (1-nearlyFull)*float64(all) }
	size := func(blocks uint64) string { return units.BytesSize(float64(blocks) * float64(disk.Bsize)) }
	space := fmt.Sprintf("%s has %s free of %s", dir, size(disk.Bavail), size(disk.Blocks))
	remedy := "free some there (`taskctl rmi` removes images), or choose another " + flag
	switch {
	case disk.Blocks > 0 && disk.Bfree == 0:
		c.Fail(space, remedy)
	case disk.Files > 0 && disk.Ffree == 0:
		c.Fail(dir+" has no inode free", remedy)
	case short(disk.Bavail, disk.Blocks):
		c.Warn(space, remedy)
	case short(disk.Ffree, disk.Files):
		c.Warn(fmt.Sprintf("%s has %d inodes free of %d", dir, disk.Ffree, disk.Files), remedy)
	default:
		c.OK("%s", space)
	}
}
