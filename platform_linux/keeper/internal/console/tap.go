//go:build linux

package console

import (
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/consoleapi"
)

// tapTimeout is how long an attached client that does not read may hold up the output.
const tapTimeout = 5 * time.Second

// tap is the pipes of one attached client.
type tap struct {
	pipes map[consoleapi.Stream]*os.File
}

func (t *tap) close() {
	for _, pipe := range t.pipes {
		_ = pipe.Close()
	}
}

// closeIfUnread finds the clients that have left a silent container.
func (t *tap) closeIfUnread() (closed bool) {
	for _, pipe := range t.pipes {
		state := []unix.PollFd{{Fd: int32(pipe.Fd())}}
		_, _ = unix.Poll(state, 0)
		if state[0].Revents&unix.POLLERR != 0 {
			t.close()
			return true
		}
	}
	return false
}

// addTap takes over the pipes of a client, which from now on get the output too.
func (c *console) addTap(pipes consoleapi.Files) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil || len(pipes) == 0 {
		pipes.Close()
		return
	}
	added := &tap{pipes: map[consoleapi.Stream]*os.File{}}
	for stream, fd := range pipes {
		_ = unix.SetNonblock(fd, true)
		added.pipes[stream] = os.NewFile(uintptr(fd), "tap")
	}
	c.taps = append(slices.DeleteFunc(c.taps, (*tap).closeIfUnread), added)
}

func (c *console) tapsOf(stream consoleapi.Stream) []*tap {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.taps), func(t *tap) bool { return t.pipes[stream] == nil })
}

func (c *console) isTapped() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.taps) > 0
}

// feedTaps gives a client tapTimeout for each pipeful.
func (c *console) feedTaps(stream consoleapi.Stream, output []byte) {
	for part := range slices.Chunk(output, 64<<10) {
		for _, t := range c.tapsOf(stream) {
			pipe := t.pipes[stream]
			err := pipe.SetWriteDeadline(time.Now().Add(tapTimeout))
			if _, writeErr := pipe.Write(part); errors.Join(err, writeErr) != nil {
				c.cutOff(t)
			}
		}
	}
}

// cutOff ends all of a client's streams, so that it does not wait on for the other.
func (c *console) cutOff(t *tap) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if notice := t.pipes[consoleapi.CutOff]; notice != nil {
		_, _ = notice.Write([]byte{1})
	}
	t.close()
	c.taps = slices.DeleteFunc(c.taps, func(other *tap) bool { return other == t })
}
