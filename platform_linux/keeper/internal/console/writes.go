//go:build linux

package console

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/thread"
	"tasklet/platform_linux/protocol/consoleapi"
)

const (
	// writeSignal is a real-time signal that neither Go nor a C library uses.
	writeSignal = unix.Signal(40)
	// pollIn is the code of a signal that says that a descriptor has more to read.
	pollIn = 1
	// ownerIsThread is F_OWNER_TID.
	ownerIsThread = 0
	// quietTime is far longer than a write takes from filling its pipe to sending its signal.
	quietTime = 20 * time.Microsecond
)

// writeWatcher tells consoles of each write to their FIFOs, in the order of the writes.
//
// Two pipes have no common order, and epoll says only that both have something. But with
// O_ASYNC the kernel queues a real-time signal for each write, and that queue is in order.
// The signals go to one thread, which blocks them and reads them from a signalfd.
//
// That thread never touches a FIFO, since a task can hold the lock of its own for as long as it likes.
type writeWatcher struct {
	threadID int
	signals  int
	// nudge is an eventfd that wakes the thread.
	nudge int

	mu      sync.Mutex
	watched map[int]watchedFIFO
	// caughtUp is nil unless somebody waits in catchUp.
	caughtUp chan struct{}
}

type watchedFIFO struct {
	console *console
	stream  consoleapi.Stream
}

func newWriteWatcher() (*writeWatcher, error) {
	w := &writeWatcher{watched: map[int]watchedFIFO{}}
	ready := make(chan error)
	// It must not be the main thread. That one's ID outlasts an upgrade, and the new
	// image would die of a signal that came before it was ready.
	go func() {
		_ = thread.RunDisposable(func() error {
			err := w.open()
			ready <- err
			if err == nil {
				w.run()
			}
			return err
		})
	}()
	if err := <-ready; err != nil {
		return nil, fmt.Errorf("cannot watch for tasks' output: %w", err)
	}
	return w, nil
}

func (w *writeWatcher) open() (err error) {
	w.threadID = unix.Gettid()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0) // or each quietTime would last 50 µs longer
	var set unix.Sigset_t
	wordBits := unix.Signal(8 * unsafe.Sizeof(set.Val[0]))
	for _, signal := range []unix.Signal{writeSignal, unix.SIGIO} {
		set.Val[(signal-1)/wordBits] |= 1 << ((signal - 1) % wordBits)
	}
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &set, nil); err != nil {
		return err
	}
	if w.signals, err = unix.Signalfd(-1, &set, unix.SFD_NONBLOCK|unix.SFD_CLOEXEC); err != nil {
		return err
	}
	w.nudge, err = unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	return err
}

// watch has a console told of the writes to one of its FIFOs.
func (w *writeWatcher) watch(fd int, c *console, stream consoleapi.Stream) error {
	w.mu.Lock()
	w.watched[fd] = watchedFIFO{c, stream}
	w.mu.Unlock()
	// The signals carry the number that the descriptor had when O_ASYNC was turned on.
	// An earlier keeper may have done that under another number, so it is turned off first.
	_, offErr := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	_, signalErr := unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(writeSignal))
	owner := struct{ kind, id int32 }{ownerIsThread, int32(w.threadID)}
	if _, _, errno := unix.Syscall(unix.SYS_FCNTL, uintptr(fd), unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner))); errno != 0 {
		return errno
	}
	_, onErr := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK|unix.O_ASYNC)
	return errors.Join(offErr, signalErr, onErr)
}

// unwatch comes before the descriptor is closed. Other processes have copies, so that would not end the signals.
func (w *writeWatcher) unwatch(fd int) {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.watched, fd)
}

// catchUp returns once the consoles have been told of all writes that began before the call.
func (w *writeWatcher) catchUp() {
	w.mu.Lock()
	if w.caughtUp == nil {
		w.caughtUp = make(chan struct{})
		one := uint64(1)
		_, _ = unix.Write(w.nudge, (*[8]byte)(unsafe.Pointer(&one))[:])
	}
	caughtUp := w.caughtUp
	w.mu.Unlock()
	<-caughtUp
}

func (w *writeWatcher) run() {
	signals := make([]unix.SignalfdSiginfo, 256)
	sources := []unix.PollFd{{Fd: int32(w.signals), Events: unix.POLLIN}, {Fd: int32(w.nudge), Events: unix.POLLIN}}
	pause := unix.NsecToTimespec(quietTime.Nanoseconds()) // Go's own timers are no finer than a millisecond.
	for {
		_, _ = unix.Poll(sources, -1)
		w.mu.Lock()
		caughtUp := w.caughtUp
		w.caughtUp = nil
		if caughtUp != nil {
			var count [8]byte
			_, _ = unix.Read(w.nudge, count[:])
		}
		w.mu.Unlock()

		w.passOn(signals)
		_ = unix.Nanosleep(&pause, nil)
		w.passOn(signals)
		if caughtUp != nil {
			close(caughtUp)
		}
	}
}

// passOn empties the queue of signals. Writers cannot keep it from that for long, since their FIFOs fill.
func (w *writeWatcher) passOn(buffer []unix.SignalfdSiginfo) {
	const signalBytes = int(unsafe.Sizeof(buffer[0]))
	for count := len(buffer); count == len(buffer); {
		n, _ := unix.Read(w.signals, unsafe.Slice((*byte)(unsafe.Pointer(&buffer[0])), len(buffer)*signalBytes))
		count = max(n, 0) / signalBytes
		now := time.Now()
		for _, signal := range buffer[:count] {
			if signal.Signo == uint32(unix.SIGIO) { // The queue was full, and any FIFO may have been written to.
				for _, fifo := range w.all() {
					fifo.console.wake()
				}
			} else if fifo, ok := w.get(int(signal.Fd)); ok && signal.Code == pollIn {
				fifo.console.noteWrite(fifo.stream, now)
			}
		}
	}
}

func (w *writeWatcher) get(fd int) (watchedFIFO, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fifo, ok := w.watched[fd]
	return fifo, ok
}

func (w *writeWatcher) all() []watchedFIFO {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.watched))
}
