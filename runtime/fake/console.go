package fake

import (
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"tasklet/runtime"
	"tasklet/runtime/logs"
)

// writerFunc is a writer that takes all that it is given.
type writerFunc func(output []byte)

func (w writerFunc) Write(output []byte) (int, error) {
	w(output)
	return len(output), nil
}

// console is a unit's standard streams. A CRI log is not written.
type console struct {
	config runtime.Console
	input  *io.PipeReader
	typed  *io.PipeWriter

	// mu guards the rest, and is taken after Host.mu.
	mu sync.Mutex
	// files is nil for a unit without a sandbox.
	files   *logs.Pair
	clients map[*runtime.Streams]bool
	closed  bool
}

func newConsole(launch runtime.Launch) *console {
	c := &console{config: runtime.Console{Sandbox: launch.Sandbox}, clients: map[*runtime.Streams]bool{}}
	if launch.Console != nil {
		c.config = *launch.Console
	}
	if c.config.Sandbox != "" {
		c.files = logs.NewPair(c.config, (*os.Root).OpenFile, nil)
	}
	c.input, c.typed = io.Pipe()
	return c
}

// environment is that of the main process.
func (c *console) environment(variables []string) environment {
	env := environment{variables: variables, stdin: strings.NewReader(""), stdout: c.writer(runtime.Stdout), stderr: c.writer(runtime.Stderr)}
	if c.config.Stdin {
		env.stdin = c.input
	}
	if c.config.Terminal {
		env.terminal = runtime.TerminalSize{Width: 80, Height: 24}
		env.stderr = env.stdout
	}
	return env
}

func (c *console) writer(stream string) writerFunc {
	return func(output []byte) {
		for _, client := range c.record(stream, output) {
			to := client.Out
			if stream == runtime.Stderr {
				to = client.Err
			}
			if to != nil {
				_, _ = to.Write(output)
			}
		}
	}
}

// record writes to the files, and returns the clients that are to have the output too.
func (c *console) record(stream string, output []byte) []*runtime.Streams {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	if c.files != nil {
		c.files.Append(stream, output)
	}
	return slices.Collect(maps.Keys(c.clients))
}

func (c *console) attach(client *runtime.Streams) (detach func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients[client] = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.clients, client)
	}
}

func (c *console) dropped() uint64 {
	if c.files == nil {
		return 0
	}
	return c.files.Dropped()
}

func (c *console) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	_ = c.input.Close()
	if c.files != nil {
		c.files.Close()
		logs.ShowEnded(c.config.Sandbox)
	}
}
