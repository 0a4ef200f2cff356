//go:build linux

// Package console holds a unit's standard streams, copies its output to its log, and
// lets the daemon reach both. It runs in the keeper, and touches the FIFOs and the log.
//
// The streams are FIFOs in a folder of the unit's, so a keeper that inherits nothing can
// open them again. A terminal can only be inherited, and its output passes through a FIFO
// too. A descriptor store has copies of them all, for the time when there is no keeper.
//
// Output takes this way:
//
//	writes.go        hears of each write, in order, and wakes the console
//	batch.go         measures what waits in the FIFOs, and order.go cuts that into pieces
//	sink.go, cri.go  move the pieces to a task's log or to a CRI log, exactly once
//	copy.go          repeats that, and decides when output waits and when it is dropped
package console

import (
	"log/slog"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/logs"
)

// console is one unit's. Its locks are taken in the order in which they stand here.
type console struct {
	id      runtime.ID
	dir     string
	config  runtime.Console
	watcher *writeWatcher
	store   Store

	ending atomic.Bool
	// pumping is the goroutine that reads a terminal.
	pumping sync.WaitGroup

	// turn is held while a batch is copied. It guards the fields below it.
	turn     sync.Mutex
	finished bool
	// pending is a batch that the log has not taken whole.
	pending *batch
	// shortSince is zero unless the log has failed, and has taken nothing since.
	shortSince time.Time
	lastMoved  time.Time
	// streaming is true if the last batch was bulk, in large writes.
	streaming bool
	// unfinishedSince has the streams in whose FIFOs the beginning of a line waits.
	unfinishedSince map[consoleapi.Stream]time.Time
	timer           *time.Timer

	logMu sync.Mutex
	log   sink

	mu       sync.Mutex
	files    consoleapi.Files
	terminal *os.File
	taps     []*tap

	// news is all that the writeWatcher touches. Its lock is never held across a system call.
	news struct {
		sync.Mutex
		bursts []burst
		// writes counts all there have been.
		writes uint64
		// due asks for another look at the FIFOs, and copying says that a goroutine is there to take it.
		due, copying bool
	}
}

func (h *Hub) newConsole(id runtime.ID, dir string, config runtime.Console) *console {
	return &console{
		id: id, dir: dir, config: config, watcher: h.watcher, store: h.store,
		log: newSink(dir, config), files: consoleapi.Files{}, unfinishedSince: map[consoleapi.Stream]time.Time{},
	}
}

// add takes over descriptors, and has the store keep them.
func (c *console) add(files consoleapi.Files) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(c.files, files)
	c.store.Keep(c.id, c.files)
	if fd, ok := files[consoleapi.Terminal]; ok {
		_ = unix.SetNonblock(fd, true)
		c.terminal = os.NewFile(uintptr(fd), "terminal")
		terminal := c.terminal
		c.pumping.Go(func() { c.pump(terminal) })
	}
}

// watchFIFOs has all that is written from now on copied.
func (c *console) watchFIFOs() {
	c.turn.Lock()
	defer c.turn.Unlock()
	for stream, f := range c.outputFIFOs() {
		if err := c.watcher.watch(int(f), c, stream); err != nil {
			slog.Error("a unit's output will block", "unit", c.id, "error", err)
		}
	}
}

func (c *console) outputFIFOs() map[consoleapi.Stream]fifo {
	c.mu.Lock()
	defer c.mu.Unlock()
	fifos := map[consoleapi.Stream]fifo{}
	for _, stream := range outputs {
		if fd, ok := c.files[stream]; ok {
			fifos[stream] = fifo(fd)
		}
	}
	return fifos
}

// finish copies the output that is left, and closes everything.
func (c *console) finish(patient bool) {
	c.mu.Lock()
	c.ending.Store(true)
	terminal := c.terminal
	c.mu.Unlock()
	if terminal != nil {
		_ = terminal.SetReadDeadline(time.Now())
	}
	c.pumping.Wait()

	c.turn.Lock()
	defer c.turn.Unlock()
	if c.finished {
		return
	}
	c.finished = true
	if c.timer != nil {
		c.timer.Stop()
	}
	c.copyRest(patient)
	if terminal != nil {
		c.copyRestOfTerminal(terminal, patient)
	}
	c.withLog(sink.Close)
	if _, private := logs.Locate(c.config.Sandbox); c.config.Sandbox != "" && private {
		logs.ShowEnded(c.config.Sandbox)
	}
	c.closeAll()
}

func (c *console) closeAll() {
	for _, f := range c.outputFIFOs() {
		c.watcher.unwatch(int(f))
	}
	c.closeStdin()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store.Keep(c.id, nil)
	if c.terminal != nil {
		_ = c.terminal.Close()
		delete(c.files, consoleapi.Terminal)
	}
	c.files.Close()
	c.files = nil
	for _, t := range c.taps {
		t.close()
	}
	c.taps = nil
}

func (c *console) reopenLog() (err error) {
	c.withLog(func(log sink) {
		err = runtime.ErrNotRunning
		if !c.ending.Load() {
			err = log.Reopen()
		}
	})
	return err
}

// closeStdin removes the FIFO too, or the next keeper would open it again.
func (c *console) closeStdin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if fd, ok := c.files[consoleapi.Stdin]; ok {
		_ = os.Remove(consoleapi.Stdin.Path(c.dir))
		_ = unix.Close(fd)
		delete(c.files, consoleapi.Stdin)
		c.store.Keep(c.id, c.files)
	}
}

// withFiles keeps the descriptors open during use.
func (c *console) withFiles(use func(consoleapi.Files)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use(maps.Clone(c.files))
}
