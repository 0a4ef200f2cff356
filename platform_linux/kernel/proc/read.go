//go:build linux

package proc

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// shortageTimeout is how long a read waits for a descriptor or for memory.
const shortageTimeout = 2 * time.Second

// ReadFile waits out a short lack of descriptors. It is for what is read once and
// then put on record, such as a process's birth or a count of OOM kills: there a
// failure cannot be left to a later try, and would pass for a fact.
func ReadFile(path string) ([]byte, error) {
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		text, err := ReadOnce(path)
		if !Shortage(err) || time.Since(began) > shortageTimeout {
			return text, err
		}
	}
}

// ReadOnce is os.ReadFile in half the calls. That also sizes a file, and
// registers one of /proc or a cgroup with the poller.
func ReadOnce(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	for text := make([]byte, 0, 512); ; text = slices.Grow(text, 1) {
		switch n, err := unix.Read(fd, text[len(text):cap(text)]); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return text, &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return text, nil
		default:
			text = text[:len(text)+n]
		}
	}
}

// Shortage reports whether err is a lack of descriptors or memory.
func Shortage(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}
