//go:build windows

package job

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/process"
)

// Helper is a program of ours that has no console, and ends by itself.
type Helper struct {
	// Argv begins with a full path.
	Argv []string
	// A stream that is nil is the null device.
	Stdin, Stdout, Stderr *os.File
}

// Start leaves the caller's job where that allows it. Windows makes a process suspended and
// then resumes it, so it is in a kill-on-close job meanwhile: the caller's death would leave it there for good.
func (h Helper) Start() (process.Handle, error) {
	env, err := process.SystemEnvironment()
	if err != nil {
		return 0, err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	guard, err := NewKillOnClose()
	if err != nil {
		return 0, err
	}
	defer guard.Close()
	place := process.Place{Jobs: []windows.Handle{windows.Handle(guard)}, Breakaway: true, Detached: true}
	for i, stream := range []*os.File{h.Stdin, h.Stdout, h.Stderr} {
		place.Streams[i] = windows.Handle(cmp.Or(stream, null).Fd())
	}
	command := process.Command{Program: h.Argv[0], Line: windows.ComposeCommandLine(h.Argv), Env: env.Entries(), Dir: env.Get("SYSTEMROOT")}
	started, _, err := command.Start(place)
	if err != nil {
		return 0, err
	}
	// What it starts stays out of this job, so that units' jobs are not nested in it.
	if err := guard.setFlags(windows.JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK); err != nil {
		started.Close()
		return 0, err
	}
	return started, nil
}

// RunHelper waits for a Helper that says no more than a line, and only if it fails.
func RunHelper(ctx context.Context, argv ...string) error {
	complaint, stderr, err := os.Pipe()
	if err != nil {
		return err
	}
	defer complaint.Close()
	helper, err := Helper{Argv: argv, Stderr: stderr}.Start()
	_ = stderr.Close()
	if err != nil {
		return err
	}
	defer helper.Close()
	if !helper.Wait(ctx) {
		helper.Terminate(KilledCode)
		return ctx.Err()
	}
	code, err := helper.ExitCode()
	if code != 0 {
		text, _ := io.ReadAll(complaint)
		return fmt.Errorf("exit code %d: %s", code, strings.TrimSpace(string(text)))
	}
	return err
}
