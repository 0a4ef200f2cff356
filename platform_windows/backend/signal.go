//go:build windows

package backend

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/protocol/launchapi"
	"tasklet/platform_windows/protocol/shimapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// The signals that Windows has something for.
const (
	sigInt   = "SIGINT"
	sigBreak = "SIGBREAK"
	sigKill  = "SIGKILL"
)

// SignalName implements runtime.Sessions. SIGBREAK's number is the C runtime's.
func (*Backend) SignalName(text string) (string, error) {
	switch strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG") {
	case "INT", "2":
		return sigInt, nil
	case "BREAK", "21":
		return sigBreak, nil
	case "KILL", "9":
		return sigKill, nil
	}
	return "", runtime.Refuse("Windows has no signal %.40q; give INT for Ctrl-C, BREAK for Ctrl-Break, or KILL", text)
}

// Signal implements runtime.Sessions. Ctrl-C and Ctrl-Break go to a console, and so never to one process alone.
func (b *Backend) Signal(ctx context.Context, id runtime.ID, name string, all bool) error {
	name, err := b.SignalName(name)
	if err != nil {
		return err
	}
	rec, err := b.readAlive(ctx, id)
	switch {
	case err != nil:
		return err
	case name == sigKill && (all || rec.Untracked || rec.Container() != nil):
		return b.kill(ctx, rec)
	case rec.Untracked:
		return runtime.Refuse("its record is damaged, so its console is not known; only KILL can reach it")
	case rec.Container() != nil && name == sigBreak:
		return b.containers.Signal(ctx, id, shimapi.CtrlBreak)
	case rec.Container() != nil:
		return b.containers.Signal(ctx, id, shimapi.CtrlC)
	}
	main, err := process.Open(rec.PID, rec.Process.Birth)
	if err != nil {
		return b.unlessEnded(ctx, id, err)
	}
	defer main.Close()
	switch name {
	case sigKill:
		main.Terminate(job.KilledCode)
	case sigBreak:
		err = b.interrupt(ctx, rec, windows.CTRL_BREAK_EVENT)
	default:
		err = b.interrupt(ctx, rec, windows.CTRL_C_EVENT)
	}
	return b.unlessEnded(ctx, id, err)
}

// interrupt needs a handle held to the main process, so that the PID stays its own.
func (b *Backend) interrupt(ctx context.Context, rec record.Record, event int) error {
	if err := job.RunHelper(ctx, b.helper, launchapi.InterruptRole, strconv.Itoa(rec.PID), strconv.Itoa(event)); err != nil {
		return fmt.Errorf("cannot reach its console: %w", err)
	}
	return nil
}
