//go:build linux

package files

import (
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
	"tasklet/runtime/disk"
)

// Unlinked measures the files without a name that processes can write to, through
// a descriptor or a mapping, on the file systems that have dirs. What cannot be read is left out.
func Unlinked(ctx context.Context, pids []int, dirs ...string) (runtime.DiskUsage, error) {
	devices := map[uint64]bool{}
	for _, dir := range dirs {
		if info, err := statTarget(dir); err == nil {
			devices[idOf(info).Device] = true
		}
	}
	sum := disk.NewTally()
	for _, pid := range pids {
		if ctx.Err() != nil {
			break
		}
		for _, link := range append(descriptors(pid), deletedMappings(pid)...) {
			info, err := statTarget(link)
			if err == nil && info.Nlink == 0 && info.Mode&unix.S_IFMT == unix.S_IFREG && devices[idOf(info).Device] && openForWriting(link) {
				sum.Add(idOf(info), int64(info.Blocks)*512, true)
			}
		}
	}
	return sum.DiskUsage, ctx.Err()
}

// statTarget follows links, and does not wait for the server of a network file system.
func statTarget(path string) (info unix.Statx_t, err error) {
	err = unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_NLINK|unix.STATX_INO|unix.STATX_BLOCKS, &info)
	return info, err
}

// openForWriting reads the mode of a link in /proc, which is that of the open file.
func openForWriting(link string) bool {
	info, err := os.Lstat(link)
	return err == nil && info.Mode()&unix.S_IWUSR != 0
}

func descriptors(pid int) (links []string) {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		links = append(links, dir+entry.Name())
	}
	return links
}

func deletedMappings(pid int) (links []string) {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	for line := range strings.Lines(string(maps)) {
		if !strings.HasSuffix(line, " (deleted)\n") {
			continue
		}
		var start, end uint64 // which are padded with zeros here, and not in the link's name
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil {
			links = append(links, fmt.Sprintf("/proc/%d/map_files/%x-%x", pid, start, end))
		}
	}
	return links
}
