package conformance

import (
	"context"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/conformance/transcript"
)

func (b *bed) awaitText(t *transcript.Buffer, text string) {
	b.Helper()
	b.until("the session shows "+text, func() bool { return strings.Contains(t.String(), text) })
}

func (b *bed) exec(ctx context.Context, id runtime.ID, streams runtime.Streams, steps ...string) (int, error) {
	return b.rt.Exec(ctx, id, b.launch(id, runtime.Limits{}, steps...), streams)
}

// execTree runs an exec that has a detached child, until ctx ends.
func (b *bed) execTree(ctx context.Context, id runtime.ID) (pids []int, ended <-chan error) {
	var out transcript.Buffer
	result := make(chan error, 1)
	go func() {
		_, err := b.exec(ctx, id, runtime.Streams{Out: &out}, "pid", "detach sleep", "say ready", "sleep")
		result <- err
	}()
	b.awaitText(&out, "ready")
	for word := range strings.FieldsSeq(out.String()) {
		if pid, err := strconv.Atoi(word); err == nil {
			pids = append(pids, pid)
		}
	}
	require.Len(b, pids, 2)
	return pids, result
}

var sessionCases = map[string]func(*bed){
	"an exec has input, outputs, variables and an exit code": func(b *bed) {
		id := b.run("sleep")
		launch := b.launch(id, runtime.Limits{}, "env WORD", "echo", "complain err", "write made", "exit 42")
		launch.Env = []string{"WORD=given"}
		input := strings.Repeat("more than a pipe holds \x00\xff\r\n", 20_000)
		var out, errOut transcript.Buffer
		code, err := b.rt.Exec(b.ctx, id, launch, runtime.Streams{In: strings.NewReader(input), Out: &out, Err: &errOut})
		require.NoError(b, err)
		require.Equal(b, 42, code)
		require.True(b, out.String() == "given\n"+input, "the output differs")
		require.Equal(b, "err\n", errOut.String())
		require.FileExists(b, b.path(id, "made"))

		code, err = b.exec(b.ctx, id, runtime.Streams{}, "echo", "count 20000", "exit 3")
		require.NoError(b, err)
		require.Equal(b, 3, code)
		require.Empty(b, b.output(id, runtime.Stdout))

		launch.Program = "no-such-thing"
		_, err = b.rt.Exec(b.ctx, id, launch, runtime.Streams{})
		require.ErrorIs(b, err, runtime.ErrRefused)
		require.ErrorContains(b, err, "no-such-thing")
	},
	"an exec ends though its child holds the output, and a slow client misses none": func(b *bed) {
		id := b.run("sleep")
		out := transcript.Buffer{Dawdle: sync.OnceFunc(func() {
			b.release(id)
			for _, err := os.Stat(b.path(id, "done")); err != nil && b.ctx.Err() == nil; _, err = os.Stat(b.path(id, "done")) {
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(3 * time.Second) // longer than any backend waits for more output
		})}
		code, err := b.exec(b.ctx, id, runtime.Streams{Out: &out}, "count 1", "await go", "share sleep", "count 300", "write done")
		require.NoError(b, err)
		require.Zero(b, code)
		require.True(b, strings.HasSuffix(out.String(), Counted(300)), out.String())
	},
	"an exec is in the workload, and its tree ends with its context or its unit": func(b *bed) {
		id := b.run("say ready", "sleep")
		b.awaitOutput(id, "ready")
		ctx, cancel := context.WithCancel(b.ctx)
		defer cancel()
		pids, ended := b.execTree(ctx, id)
		cancel()
		require.ErrorIs(b, <-ended, context.Canceled)
		b.awaitDeath(pids...)
		require.Equal(b, runtime.Running, b.inspect(id).Phase())
		if b.rt.Info().Driver == "none" {
			return // which has no workload
		}
		alone := b.stats(id).Processes
		pids, ended = b.execTree(b.ctx, id)
		require.GreaterOrEqual(b, b.stats(id).Processes, alone+2)
		require.NoError(b, b.rt.Stop(b.ctx, id, runtime.Forced))
		b.awaitDeath(pids...)
		<-ended
	},
	"an exec can have a terminal": func(b *bed) {
		id := b.run("sleep")
		var out transcript.Buffer
		streams := runtime.Streams{In: strings.NewReader("typed\r"), Out: &out, Terminal: true, Size: runtime.TerminalSize{Width: 101, Height: 31}}
		code, err := b.exec(b.ctx, id, streams, "size", "shout", "exit 42")
		require.NoError(b, err)
		require.Equal(b, 42, code)
		require.Contains(b, out.String(), "101x31")
		require.Contains(b, out.String(), "TYPED")
	},
	"signals have their usual names, and reach the unit": func(b *bed) {
		for text, want := range map[string]string{"int": "SIGINT", "SIGINT": "SIGINT", "9": "SIGKILL"} {
			name, err := b.rt.SignalName(" " + text)
			require.NoError(b, err)
			require.Equal(b, want, name)
		}
		_, err := b.rt.SignalName("no-such-thing")
		require.ErrorIs(b, err, runtime.ErrRefused)

		id := b.run("trap -1", "fork sleep", "sleep")
		child := b.childOf(id)
		require.NoError(b, b.rt.Signal(b.ctx, id, "SIGINT", true))
		b.awaitOutput(id, "trapped")
		b.awaitDeath(child)
		require.Equal(b, runtime.Running, b.inspect(id).Phase())
		require.NoError(b, b.rt.Signal(b.ctx, id, "SIGKILL", false))
		require.NotZero(b, *b.outcome(id).Exit)
	},
	"a connection reaches the unit's port, and no session one that has ended": func(b *bed) {
		id := b.run("greet", "await go")
		b.awaitOutput(id, "\n")
		address := netip.MustParseAddrPort(strings.TrimSpace(b.output(id, runtime.Stdout)))
		conn, err := b.rt.Connect(b.ctx, id, address)
		require.NoError(b, err)
		defer conn.Close()
		greeting, err := io.ReadAll(conn)
		require.NoError(b, err)
		require.Equal(b, "hello", string(greeting))

		b.release(id)
		b.outcome(id)
		_, connectErr := b.rt.Connect(b.ctx, id, address)
		_, execErr := b.exec(b.ctx, id, runtime.Streams{})
		for _, err := range []error{connectErr, execErr, b.rt.Signal(b.ctx, id, "SIGINT", false), b.rt.Attach(b.ctx, id, runtime.Streams{}, false)} {
			require.ErrorIs(b, err, runtime.ErrNotRunning)
		}
	},
}
