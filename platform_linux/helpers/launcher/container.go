//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
)

// runtimeTimeout is how long an OCI runtime may take to start a container.
const runtimeTimeout = 2 * time.Minute

// cutShortError is the failure of a launch whose process may have begun.
type cutShortError struct{ error }

// runContainer runs the OCI runtime to its end. The container's main process then passes to
// the launcher, which never reaps it, so it can be pinned even if it has exited already.
// It passes on to the keeper when the launcher exits.
func runContainer(id runtime.ID, plan launchapi.Plan, program string, stdio []uintptr) (*started, error) {
	c := *plan.Container
	cutShort := func(cause error) error {
		if launchapi.MayHaveRun(id, c) {
			return cutShortError{cause}
		}
		return cause
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("cannot become a subreaper: %w", err)
	}

	// runc writes the PID when the container runs already, and kills it if that
	// fails. So the file goes to a file system that nothing else can fill.
	// It is unmounted by our exit, since that waits for the kernel.
	scratch, err := mountfs.MountNowhere("tmpfs")
	if err != nil {
		return nil, fmt.Errorf("cannot mount a tmpfs for its PID: %w", err)
	}
	pidFile := fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), scratch, launchapi.PIDFile)
	plan.Argv[slices.Index(plan.Argv, "--pid-file")+1] = pidFile

	passTerminalOn, err := listenForTerminal(c)
	if err != nil {
		return nil, fmt.Errorf("cannot make its terminal: %w", err)
	}

	// A runtime that outlived the launcher could start a container that nobody knows of.
	sys := &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL}
	program, _ = launchapi.ProtectRuntime(program) // That mount too goes with our exit.
	if err := enterWorkload(plan.Entry); err != nil {
		return nil, err
	}
	run, err := fork(program, plan.Argv, &syscall.ProcAttr{Env: plan.Env, Files: stdio, Sys: sys})
	// If this fails, the thread counts among the container's processes until our exit.
	_ = cgroup.MoveThread(plan.Entry.Return)
	if err != nil {
		return nil, fmt.Errorf("cannot run %q: %w%s", plan.Program, err, explain(err))
	}
	_ = proc.SetOOMScore(os.Getpid(), ownScore) // With the container's, we would be among the first to be killed.

	status, inTime := awaitRuntime(run)
	if status != 0 {
		launchapi.DropSeccompCache(c)
	}
	switch {
	case !inTime:
		return nil, cutShort(fmt.Errorf("%s did not start the container within %v", c.Runtime[0], runtimeTimeout))
	case !status.Exited():
		return nil, cutShort(fmt.Errorf("%s was ended by %s", c.Runtime[0], unix.SignalName(status.Signal())))
	case status.ExitStatus() != 0:
		failure := launchapi.RuntimeError(c.Runtime[0], filepath.Join(c.Bundle, launchapi.RuntimeLog))
		if launchapi.FailedOnFullDisk(c, failure) {
			return nil, cutShortError{failure}
		}
		return nil, failure
	}
	pid, err := launchapi.ReadPID(pidFile)
	if err != nil {
		return nil, cutShort(fmt.Errorf("%s gave no PID: %w", c.Runtime[0], err))
	}
	if err := passTerminalOn(); err != nil {
		return nil, cutShortError{fmt.Errorf("cannot pass its terminal on: %w", err)}
	}
	handle, err := unix.PidfdOpen(pid, 0)
	if err != nil { // The runtime has reaped it.
		handle = -1
	}
	return &started{pid: pid, handle: proc.Handle(handle)}, nil
}

// awaitRuntime kills a runtime that takes too long.
func awaitRuntime(run *started) (status unix.WaitStatus, inTime bool) {
	timeout := time.AfterFunc(runtimeTimeout, func() { _ = run.handle.Signal(unix.SIGKILL) })
	for {
		if _, err := unix.Wait4(run.pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			return status, timeout.Stop() || status.Exited()
		}
	}
}
