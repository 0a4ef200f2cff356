//go:build linux

package console

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// busyFIFOBytes is the size that a FIFO gets once it has been found full. What waits in
// it counts against its task's memory.
const busyFIFOBytes = 512 << 10

// fifo is the keeper's end of a FIFO. It is open for reading and writing, and does not block.
type fifo int

// waiting is how many bytes it holds.
func (f fifo) waiting() int {
	count, _ := unix.IoctlGetUint32(int(f), unix.TIOCINQ)
	return int(count)
}

// full reports whether a writer may have to wait.
func (f fifo) full() bool {
	state := []unix.PollFd{{Fd: int32(f), Events: unix.POLLOUT}}
	_, err := unix.Poll(state, 0)
	return err == nil && state[0].Revents&unix.POLLOUT == 0
}

// enlarge leaves alone a FIFO that its task has made larger.
func (f fifo) enlarge() {
	if size, err := unix.FcntlInt(uintptr(f), unix.F_GETPIPE_SZ, 0); err == nil && size < busyFIFOBytes {
		_, _ = unix.FcntlInt(uintptr(f), unix.F_SETPIPE_SZ, busyFIFOBytes)
	}
}

// moveTo moves bytes to a file, at an offset or else at the file's own. The kernel takes from the
// FIFO just what it has put in the file, so wherever the keeper is killed, each byte is in one of the two.
func (f fifo) moveTo(file *os.File, offset *int64, count int) (moved int, err error) {
	for moved < count {
		n, err := unix.Splice(int(f), nil, int(file.Fd()), offset, count-moved, unix.SPLICE_F_NONBLOCK)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return moved, os.NewSyscallError("splice", err)
		case n == 0:
			return moved, io.ErrUnexpectedEOF
		default:
			moved += int(n)
		}
	}
	return moved, nil
}

// discard takes bytes out, and returns how many there were.
func (f fifo) discard(count int) int {
	return len(f.read(count))
}

func (f fifo) read(count int) []byte {
	content := make([]byte, count)
	n, _ := unix.Read(int(f), content)
	return content[:max(n, 0)]
}

// sparePipes are for peek. Idle consoles have none.
var sparePipes = make(chan [2]int, 4)

// peek returns what the FIFO holds, and leaves it there. A pipe cannot be peeked at, but
// tee copies its content to another pipe without consuming it.
func (f fifo) peek(count int) ([]byte, error) {
	var pipe [2]int
	select {
	case pipe = <-sparePipes:
	default:
		if err := unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
			return nil, os.NewSyscallError("pipe", err)
		}
		fifo(pipe[0]).enlarge()
	}
	n, _ := unix.Tee(int(f), pipe[1], count, unix.SPLICE_F_NONBLOCK)
	content := fifo(pipe[0]).read(int(max(n, 0)))
	select {
	case sparePipes <- pipe:
	default:
		_ = unix.Close(pipe[0])
		_ = unix.Close(pipe[1])
	}
	return content, nil
}
