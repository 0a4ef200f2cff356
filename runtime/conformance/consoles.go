package conformance

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/conformance/transcript"
	"tasklet/runtime/logs"
)

func (b *bed) runOn(console runtime.Console, steps ...string) runtime.ID {
	id := b.create()
	launch := b.launch(id, runtime.Limits{}, steps...)
	console.Sandbox, launch.Console = launch.Sandbox, &console
	require.NoError(b, b.rt.Start(b.ctx, id, launch))
	require.NotZero(b, b.inspect(id).StartedAt, "%+v", b.inspect(id).Outcome)
	return id
}

// kept is what is left of a rotated standard output.
func (b *bed) kept(id runtime.ID) (text string) {
	old, _ := os.ReadDir(b.path(id, logs.OldDir(runtime.Stdout)))
	for _, entry := range old {
		text += b.output(id, filepath.Join(logs.OldDir(runtime.Stdout), entry.Name()))
	}
	return text + b.output(id, runtime.Stdout)
}

var consoleCases = map[string]func(*bed){
	"output is rotated through a keeper's kill, and with no daemon": func(b *bed) {
		const fileBytes, files, lines = 10_000, 3, 40_000
		id := b.runOn(runtime.Console{Rotation: runtime.Rotation{FileBytes: fileBytes, Files: files}}, "say ready", "await go", "count 40000", "complain last", "exit 42")
		b.awaitOutput(id, "ready")
		pid := b.inspect(id).PID
		b.KillKeeper()
		b.outcome(b.run("exit 0")) // so there is a new one
		b.restart(func() {
			b.release(id)
			b.awaitDeath(pid)
		})
		if exit := b.outcome(id).Exit; exit != nil || b.StatusOutlivesKeeper {
			require.Equal(b, &runtime.Exit{Code: 42}, exit)
		}
		kept := b.kept(id)
		require.Greater(b, len(kept), fileBytes*(files-1))
		require.LessOrEqual(b, len(kept), fileBytes*files)
		require.True(b, strings.HasSuffix(Counted(lines), kept), "what is kept is not the end of the output")
		require.Equal(b, "last\n", b.output(id, runtime.Stderr))
	},
	"output that cannot be written is counted, and holds nothing up": func(b *bed) {
		id := b.runOn(runtime.Console{Rotation: runtime.Rotation{FileBytes: 1000, Files: 2}}, "await go", "count 40000", "sleep")
		dir, _ := logs.Locate(b.path(id, ""))
		require.NoError(b, os.WriteFile(filepath.Join(dir, logs.OldDir(runtime.Stdout)), nil, 0o600))
		b.release(id)
		b.until("all is either written or counted", func() bool {
			dropped := int(b.stats(id).DroppedOutputBytes)
			return dropped > 0 && dropped+len(b.output(id, runtime.Stdout)) == len(Counted(40_000))
		})
	},
	"input comes through attach, and only the last client ends it": func(b *bed) {
		id := b.runOn(runtime.Console{Stdin: true}, "echo", "complain over", "exit 42")
		require.NoError(b, b.rt.Attach(b.ctx, id, runtime.Streams{In: strings.NewReader("first\n")}, false))
		b.awaitOutput(id, "first")
		b.restart(func() {})
		var out, errOut transcript.Buffer
		require.NoError(b, b.rt.Attach(b.ctx, id, runtime.Streams{In: strings.NewReader("second\n"), Out: &out, Err: &errOut}, true))
		require.True(b, strings.HasSuffix(out.String(), "second\n"), out.String())
		require.Equal(b, "over\n", errOut.String())
		require.Equal(b, &runtime.Exit{Code: 42}, b.outcome(id).Exit)
		require.Equal(b, "first\nsecond\n", b.output(id, runtime.Stdout))
	},
	"an attach says from when it misses no output": func(b *bed) {
		id := b.runOn(runtime.Console{}, "await go", "say first")
		var out transcript.Buffer
		require.NoError(b, b.rt.Attach(b.ctx, id, runtime.Streams{Out: &out, Attached: func() { b.release(id) }}, false))
		require.Equal(b, "first\n", out.String())
	},
	"a unit can have a terminal": func(b *bed) {
		id := b.runOn(runtime.Console{Stdin: true, Terminal: true}, "size", "shout", "exit 42")
		b.awaitOutput(id, "80x24")
		b.restart(func() {})
		keys, keyboard := io.Pipe()
		defer keyboard.Close()
		var out transcript.Buffer
		require.NoError(b, b.rt.Attach(b.ctx, id, runtime.Streams{In: io.MultiReader(strings.NewReader("typed\r"), keys), Out: &out, Terminal: true}, false))
		require.Contains(b, out.String(), "TYPED")
		require.Equal(b, &runtime.Exit{Code: 42}, b.outcome(id).Exit)
		require.Contains(b, b.output(id, runtime.Stdout), "TYPED")
	},
}
