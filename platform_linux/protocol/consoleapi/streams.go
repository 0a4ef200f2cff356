//go:build linux

package consoleapi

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

// The streams. A unit with a Terminal has no other.
const (
	Stdin    Stream = "stdin"
	Stdout   Stream = runtime.Stdout
	Stderr   Stream = runtime.Stderr
	Terminal Stream = "terminal"
)

// Relay is the socket to which the launcher sends a container's Terminal. A console has it only during its launch.
const Relay Stream = "relay"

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

// FIFOs lists the streams that a unit has FIFOs for.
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

// KeeperFIFOs is FIFOs with the one through which the keeper passes a terminal's output.
func KeeperFIFOs(config runtime.Console) []Stream {
	if config.Terminal {
		return []Stream{Stdout}
	}
	return FIFOs(config)
}

// MakeFIFOs makes a console's folder and FIFOs, unless they are there, and opens them.
func MakeFIFOs(config record.Console) (Files, error) {
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	files := Files{}
	for _, stream := range KeeperFIFOs(config.Console) {
		path := stream.Path(config.Dir)
		err := unix.Mkfifo(path, 0o600)
		if err == nil || errors.Is(err, unix.EEXIST) {
			err = os.Chmod(path, 0o666) // for /dev/stdout opens it again as the unit's user
		}
		var fd int
		if err == nil {
			fd, err = stream.Open(config.Dir)
		}
		if err != nil {
			files.Close()
			return nil, err
		}
		files[stream] = fd
	}
	return files, nil
}

// Open opens the stream's FIFO for reading and writing, so that it never blocks or reaches an end.
func (s Stream) Open(dir string) (fd int, err error) {
	if fd, err = unix.Open(s.Path(dir), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
		err = &fs.PathError{Op: "open", Path: s.Path(dir), Err: err}
	}
	return fd, err
}

// CutOff names a pipe that a client gives along with those for its output. The
// keeper writes a byte to it before it cuts the client off. Without that, the
// end of the other pipes would look like the end of the unit.
const CutOff Stream = "cut-off"
