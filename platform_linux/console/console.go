//go:build linux

// Package console holds a unit's standard streams in the keeper, copies
// its output to its log, and lets the daemon reach both.
//
// The streams are FIFOs in a folder of the unit's, so a keeper that inherits
// nothing can open them again. A terminal can only be inherited.
package console

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/runtime"
)

// tapPatience is how long an attached client that does not read may hold up the output.
const tapPatience = 5 * time.Second

// console is one unit's.
type console struct {
	dir string
	// turn holds one token. It guards log, and is held from looking at output
	// until that is in the log and out of the FIFO.
	turn    chan struct{}
	log     sink
	ending  atomic.Bool
	copiers sync.WaitGroup

	mu      sync.Mutex
	files   Files
	outputs []*os.File
	taps    map[Stream][]*os.File
}

func newConsole(dir string, config runtime.Console) *console {
	return &console{dir: dir, turn: make(chan struct{}, 1), log: newSink(config), files: Files{}}
}

// add takes over a descriptor, and copies what comes out of it.
func (c *console) add(stream Stream, fd int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files[stream] = fd; stream == Stdin {
		return
	}
	_ = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), string(stream))
	c.outputs = append(c.outputs, file)
	c.copiers.Go(func() { c.copy(stream, file) })
}

// finish copies the output that is left, and closes everything.
func (c *console) finish() {
	c.mu.Lock()
	c.ending.Store(true)
	for _, file := range c.outputs {
		_ = file.SetReadDeadline(time.Now())
	}
	c.mu.Unlock()
	c.copiers.Wait()
	c.closeStdin()

	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	c.log.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range slices.Concat(c.outputs, c.taps[Stdout], c.taps[Stderr]) {
		_ = file.Close()
	}
	c.files, c.taps = nil, nil
}

func (c *console) reopenLog() error {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	if c.ending.Load() {
		return runtime.ErrNotRunning
	}
	return c.log.Reopen()
}

// closeStdin removes the FIFO too, or the next keeper would open it again.
func (c *console) closeStdin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if fd, ok := c.files[Stdin]; ok {
		_, _ = os.Remove(Stdin.Path(c.dir)), unix.Close(fd)
		delete(c.files, Stdin)
	}
}

// tap takes over the pipes of a client, which from now on get the output too.
func (c *console) tap(pipes Files) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil {
		pipes.Close()
		return
	}
	if c.taps == nil {
		c.taps = map[Stream][]*os.File{}
	}
	for stream, fd := range pipes {
		_ = unix.SetNonblock(fd, true)
		c.taps[stream] = append(slices.DeleteFunc(c.taps[stream], closeIfUnread), os.NewFile(uintptr(fd), "tap"))
	}
}

// closeIfUnread finds the clients that have left a silent container.
func closeIfUnread(tap *os.File) (closed bool) {
	state := []unix.PollFd{{Fd: int32(tap.Fd())}}
	if _, _ = unix.Poll(state, 0); state[0].Revents&unix.POLLERR == 0 {
		return false
	}
	_ = tap.Close()
	return true
}

func (c *console) tapsOf(stream Stream) []*os.File {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.taps[stream])
}

func (c *console) feedTaps(stream Stream, output []byte) {
	for _, tap := range c.tapsOf(stream) {
		err := tap.SetWriteDeadline(time.Now().Add(tapPatience))
		if _, writeErr := tap.Write(output); errors.Join(err, writeErr) != nil {
			c.mu.Lock()
			_ = tap.Close()
			c.taps[stream] = slices.DeleteFunc(c.taps[stream], func(other *os.File) bool { return other == tap })
			c.mu.Unlock()
		}
	}
}

// withFiles keeps the descriptors open during use.
func (c *console) withFiles(use func(Files)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use(maps.Clone(c.files))
}
