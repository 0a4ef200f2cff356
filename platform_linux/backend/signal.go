//go:build linux

package backend

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/signal"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/containers"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// SignalName implements runtime.Sessions.
func (*Backend) SignalName(text string) (string, error) {
	code, err := signal.ParseSignal(strings.TrimSpace(text))
	if name := containers.SignalName(code); err == nil && name != "" {
		return name, nil
	}
	return "", runtime.Refuse("unknown signal %.40q; give a name such as HUP or SIGUSR1, or its number", text)
}

// Signal implements runtime.Sessions.
func (b *Backend) Signal(ctx context.Context, id runtime.ID, name string, all bool) error {
	code, err := signal.ParseSignal(name)
	if err != nil {
		return runtime.Refuse("%w", err)
	}
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return err
	}
	if rec.Container() != nil {
		containers.AwaitCommand(ctx, rec.PID)
	}
	main := b.commandPID(rec)
	if !isWrapper(main, code) {
		return b.send(rec, code, all)
	}
	members, err := b.tree(rec).Members()
	if err != nil {
		return err
	}
	if hasInit(rec) {
		delete(members, rec.PID)
	}
	for _, pid := range recipients(members, main, code, all) {
		err = errors.Join(err, proc.Signal(pid, members[pid].Birth, code))
	}
	return err
}

// send signals a unit's main process, or all of its processes.
func (b *Backend) send(rec record.Record, code unix.Signal, all bool) error {
	switch {
	case hasInit(rec):
		return b.signalPastInit(rec, code, all)
	case all:
		return b.tree(rec).Signal(code)
	default:
		return b.handles.signal(rec.ID, code)
	}
}

var shells = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}

func isShell(pid int) bool { return slices.Contains(shells, path.Base(proc.Argv0(pid))) }

// isWrapper is true of a shell that has no trap for the signal. Such a shell is
// only there to run the programs that the user named. It would die of the signal
// without passing it on, and the task would end with it.
func isWrapper(pid int, code unix.Signal) bool {
	if !isShell(pid) {
		return false
	}
	// Shells catch SIGINT with or without a trap. They expect a terminal to have sent it to their programs too.
	return code == unix.SIGINT || !proc.DispositionOf(pid, code).Caught
}

// recipients chooses who gets a signal for a unit whose main process is a wrapper.
//
// If any of the programs that the shell runs handles the signal, only those get
// it, so that `nginx | tee log` is reloaded and not ended. Otherwise it is to
// have its default effect on the whole command, and the shells get it too. They
// come first, or they would go on to their next command.
func recipients(members map[int]proc.Stat, main int, code unix.Signal, all bool) []int {
	wrappers, programs := wrappersAndPrograms(members, main, code)
	if all {
		programs = slices.DeleteFunc(slices.Sorted(maps.Keys(members)), func(pid int) bool { return slices.Contains(wrappers, pid) })
	}
	var handlers []int
	allIgnore := len(programs) > 0
	for _, pid := range programs {
		disposition := proc.DispositionOf(pid, code)
		// A shell blocks every signal while it forks, and waits for none.
		if disposition.Caught || disposition.Awaited && !isShell(pid) {
			handlers = append(handlers, pid)
		}
		allIgnore = allIgnore && disposition.Ignored
	}
	switch {
	case len(handlers) > 0 && !all:
		return handlers
	case len(handlers) > 0, allIgnore:
		return programs
	default:
		return append(wrappers, programs...)
	}
}

// wrappersAndPrograms goes down from a wrapper, through its subshells, to the
// first processes that are something else. A subshell that runs nothing is itself a program.
func wrappersAndPrograms(members map[int]proc.Stat, main int, code unix.Signal) (wrappers, programs []int) {
	children := map[int][]int{}
	for pid, stat := range members {
		children[stat.Parent] = append(children[stat.Parent], pid)
	}
	wrappers = []int{main}
	for i := 0; i < len(wrappers); i++ {
		for _, child := range children[wrappers[i]] {
			if len(children[child]) > 0 && isWrapper(child, code) {
				wrappers = append(wrappers, child)
			} else {
				programs = append(programs, child)
			}
		}
	}
	return wrappers, programs
}
