//go:build linux

package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"tasklet/runtime/disk"

	"golang.org/x/sys/unix"
)

// OpenRegular opens the very file that it has looked at, whatever has its name by then.
func (system) OpenRegular(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error) {
	found, err := root.OpenFile(name, unix.O_PATH, 0)
	if errors.Is(err, fs.ErrNotExist) && flags&os.O_CREATE != 0 {
		return root.OpenFile(name, flags|os.O_EXCL, mode)
	} else if err != nil {
		return nil, err
	}
	defer found.Close()
	if err := disk.RequireRegular(found.Stat()); err != nil {
		return nil, err
	}
	// A task can hold a lease on the file, which would block the call.
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", found.Fd()), flags|unix.O_NONBLOCK, mode)
}
