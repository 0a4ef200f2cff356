package history

import (
	"os"

	"golang.org/x/sys/unix"
)

// sync flushes the whole file system, which is one write of its own journal where each result's would be thousands.
func (s Store) sync([]Key) error {
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

// syncNames puts a folder's entries on the disk.
func syncNames(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
