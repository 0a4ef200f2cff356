//go:build linux

package reaper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/proc"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

// runtimeTimeout is how long an OCI runtime may take to start a container.
const runtimeTimeout = 2 * time.Minute

// runContainer has the launcher become the OCI runtime. When that exits, the
// container's main process passes to us.
func (l *lease) runContainer(id runtime.ID, encoded json.RawMessage) (pid int, err error) {
	defer crashpoint.Around(crashpoint.Launch, "container")()
	var plan launcher.Plan
	if err := json.Unmarshal(encoded, &plan); err != nil {
		return 0, err
	}
	// runc writes the PID when the container runs already, and kills it if that
	// fails. So the file goes to a file system that nothing else can fill.
	scratch, err := proc.MountNowhere("tmpfs")
	if err != nil {
		return 0, fmt.Errorf("cannot mount a tmpfs for its PID: %w", err)
	}
	defer func() { go unix.Close(scratch) }() // an unmount waits for the kernel
	c, pidFile := *plan.Container, fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), scratch, launcher.PIDFile)
	plan.Argv[slices.Index(plan.Argv, "--pid-file")+1] = pidFile
	if encoded, err = json.Marshal(plan); err != nil {
		return 0, err
	}
	if _, err := l.exchange(encoded); err != nil {
		return 0, err
	}
	select {
	case <-l.process.reaped:
	case <-time.After(runtimeTimeout):
		l.Discard()
		return 0, cutShort(id, c, fmt.Errorf("%s did not start the container within %v", c.Runtime[0], runtimeTimeout))
	}
	if status := l.process.status; !status.Exited() {
		return 0, cutShort(id, c, fmt.Errorf("%s was ended by %s", c.Runtime[0], exitOf(status).SignalName))
	} else if status.ExitStatus() != 0 {
		return 0, launcher.RuntimeError(c.Runtime[0], filepath.Join(c.Bundle, launcher.RuntimeLog))
	}
	pid, err = launcher.ReadPID(pidFile)
	if err != nil {
		err = cutShort(id, c, fmt.Errorf("%s gave no PID: %w", c.Runtime[0], err))
	}
	return pid, err
}

// cutShort is for a runtime that did not say how far it came. Each makes the
// container's state before its process, so without that nothing has run.
func cutShort(id runtime.ID, c record.Container, cause error) error {
	states, err := os.ReadDir(c.Runtime[slices.Index(c.Runtime, "--root")+1])
	if errors.Is(err, fs.ErrNotExist) || err == nil && !slices.ContainsFunc(states, func(state os.DirEntry) bool { return strings.HasPrefix(state.Name(), string(id)) }) {
		return cause
	}
	return keeper.MayHaveRun(cause)
}
