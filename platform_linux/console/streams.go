//go:build linux

package console

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

// Stream names one of a console's descriptors, and its FIFO.
type Stream string

// The streams. A console with a Terminal has no other.
const (
	Stdin    Stream = "stdin"
	Stdout   Stream = runtime.Stdout
	Stderr   Stream = runtime.Stderr
	Terminal Stream = "terminal"
)

// Path is a stream's FIFO or, for Terminal, a link to its other end, or the
// socket that an OCI runtime sends it to.
func (s Stream) Path(dir string) string { return filepath.Join(dir, string(s)) }

// Files are the keeper's ends of the streams, or copies of them. None blocks.
type Files map[Stream]int

// Close closes them all.
func (f Files) Close() {
	for _, fd := range f {
		_ = unix.Close(fd)
	}
}

// FIFOs lists the streams that a console has FIFOs for.
func FIFOs(config runtime.Console) []Stream {
	switch {
	case config.Terminal:
		return nil
	case config.Stdin:
		return []Stream{Stdout, Stderr, Stdin}
	default:
		return []Stream{Stdout, Stderr}
	}
}

// MakeFIFOs makes a console's folder and FIFOs, unless they are there, and opens them.
func MakeFIFOs(config record.Console) (Files, error) {
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	files := Files{}
	for _, stream := range FIFOs(config.Console) {
		path := stream.Path(config.Dir)
		err := unix.Mkfifo(path, 0o600)
		if err == nil || errors.Is(err, unix.EEXIST) {
			err = os.Chmod(path, 0o666) // for /dev/stdout opens it again as the unit's user
		}
		var fd int
		if err == nil {
			fd, err = stream.open(config.Dir)
		}
		if err != nil {
			files.Close()
			return nil, err
		}
		files[stream] = fd
	}
	return files, nil
}

func (s Stream) open(dir string) (fd int, err error) {
	if fd, err = unix.Open(s.Path(dir), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
		err = &fs.PathError{Op: "open", Path: s.Path(dir), Err: err}
	}
	return fd, err
}
