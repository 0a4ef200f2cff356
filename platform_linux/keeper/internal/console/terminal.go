//go:build linux

package console

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

func (c *console) withOwnTerminal(launch func() error) error {
	master, slave, err := pty.Open()
	if err != nil {
		return fmt.Errorf("cannot make its terminal: %w", err)
	}
	defer master.Close()
	defer slave.Close()
	const rows, columns = 24, 80
	_ = pty.Setsize(master, &pty.Winsize{Rows: rows, Cols: columns})
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		c.add(consoleapi.Files{consoleapi.Terminal: fd})
		_ = os.Remove(consoleapi.Terminal.Path(c.dir)) // An earlier keeper may have died before its claim.
		err = os.Symlink(slave.Name(), consoleapi.Terminal.Path(c.dir))
	}
	if err != nil {
		return fmt.Errorf("cannot make its terminal: %w", err)
	}
	return launch()
}

// withRelayedTerminal is for a terminal that an OCI runtime makes, and the launcher passes on.
func (c *console) withRelayedTerminal(launch func() error) error {
	relay, err := consoleapi.OpenRelay(c.dir)
	if err != nil {
		return fmt.Errorf("cannot make its terminal: %w", err)
	}
	// The store keeps the socket too, so the launcher can send the terminal even if we die meanwhile.
	c.add(consoleapi.Files{consoleapi.Relay: relay})
	if err := launch(); err != nil {
		return err
	}
	return c.receiveTerminal()
}

// ReceiveTerminal is the end of Around, for an adopted console whose launch an earlier keeper began.
func (h *Hub) ReceiveTerminal(id runtime.ID) error {
	if c := h.get(id); c != nil {
		return c.receiveTerminal()
	}
	return nil
}

// receiveTerminal finds the launcher's message waiting. It does nothing for a console that has no relay.
//
// The message stays in the relay, and the store lets go of the relay only once it has the
// terminal. So whenever we are killed, the next keeper finds at least one of the two.
func (c *console) receiveTerminal() error {
	c.mu.Lock()
	relay, relayed := c.files[consoleapi.Relay]
	_, received := c.files[consoleapi.Terminal]
	c.mu.Unlock()
	if !relayed {
		return nil
	}
	files := consoleapi.Files{}
	if !received {
		master, err := consoleapi.PeekTerminal(relay)
		if err != nil {
			return fmt.Errorf("cannot receive its terminal: %w", err)
		}
		files[consoleapi.Terminal] = master
	}
	defer crashpoint.Around(crashpoint.Launch, "terminal")()
	c.add(files)

	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.files, consoleapi.Relay)
	c.store.Keep(c.id, c.files)
	return unix.Close(relay)
}

// pump moves a terminal's output to the FIFO of stdout, until the console is finished.
// From there it is logged like any other.
func (c *console) pump(terminal *os.File) {
	raw, err := terminal.SyscallConn()
	for err == nil && !c.ending.Load() {
		// Read calls the function each time that there is more to read, until it returns true.
		err = raw.Read(func(fd uintptr) bool { return !c.emptyTerminal(int(fd)) })
		if err == nil {
			c.awaitRoom()
		}
	}
}

// emptyTerminal moves what the terminal has, and is false if there may be more.
// A read and a write would lose what the keeper had in hand when it was killed.
func (c *console) emptyTerminal(terminal int) (emptied bool) {
	const most, splices = 64 << 10, 256
	to, ok := c.outputFIFOs()[consoleapi.Stdout]
	if !ok {
		return true
	}
	// splice gives the same error for a full FIFO as for an empty terminal. Nobody else writes to the FIFO.
	for range splices {
		if to.full() {
			break
		}
		if n, err := unix.Splice(terminal, nil, int(to), nil, most, unix.SPLICE_F_NONBLOCK); n <= 0 && !errors.Is(err, unix.EINTR) {
			return true
		}
	}
	return false
}

// awaitRoom copies a batch, which makes room in the FIFO unless the disk is full.
func (c *console) awaitRoom() {
	c.turn.Lock()
	c.copyOnce()
	stalled := c.pending != nil
	c.turn.Unlock()
	if stalled {
		time.Sleep(shortagePause)
	}
}

// copyRestOfTerminal takes more than a terminal can hold, and ends even if a leftover process writes on.
func (c *console) copyRestOfTerminal(terminal *os.File, patient bool) {
	const rounds = 8
	raw, err := terminal.SyscallConn()
	emptied := err != nil
	for round := 0; round < rounds && !emptied; round++ {
		_ = raw.Control(func(fd uintptr) { emptied = c.emptyTerminal(int(fd)) })
		c.copyRest(patient)
	}
}
