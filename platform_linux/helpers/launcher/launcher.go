//go:build linux

// Package launcher is the helper that starts a task. It runs as tasklet-launcher,
// a child of the keeper or of an exec's parent.
//
// It enters the task's cgroups and namespaces and takes on its user. A process that
// does so can be frozen, throttled or killed with the task, which is why the keeper does not.
// It pins a main process and puts it on record itself, so a launch needs no keeper once it is claimed.
package launcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime/record"
)

// ownScore is the launcher's OOM score between launches.
var ownScore int

// Main carries out plans until the keeper hangs up. It does not return. The
// caller must be locked to the main thread since init, which keeps that thread
// out of tasks' cgroups: the launcher's memory is charged to wherever it is.
func Main() {
	syscall.CloseOnExec(launchapi.SocketFD)
	_ = cgroup.Write("/proc/self", "comm", launchapi.LauncherName) // or ps would show "exe"
	ownScore, _ = proc.OOMScore(os.Getpid())
	go serve(os.NewFile(launchapi.SocketFD, "keeper"))
	for chore := range chores {
		chore()
	}
}

// serve carries out one plan after another, and answers each with a report.
func serve(socket *os.File) {
	goruntime.LockOSThread()
	reserveThreads()
	// One byte says that the Go runtime has started. Until then the launcher must not be
	// moved into a task's cgroup, whose process limit might refuse the runtime its threads.
	_, _ = socket.Write([]byte{'\n'})
	warmUpJSON()
	home := openCgroups{}
	plans := json.NewDecoder(socket)
	reports := json.NewEncoder(socket)
	for {
		plan, unit, ok := nextPlan(plans)
		if !ok {
			os.Exit(launchapi.FailureCode)
		}
		if len(plan.Entry.Return) == 0 || plan.Container != nil {
			_ = reports.Encode(reportOf(plan, unit))
			continue
		}
		// What confines a task cannot be undone, so a launcher that serves again spends a thread on each.
		var report launchapi.Report
		_ = thread.RunDisposable(func() error {
			report = reportOf(plan, unit)
			// The thread leaves the task's cgroups before the report. After the report the
			// task can be killed, and that would take a launcher that is still inside.
			report.Reusable = home.reenter(plan.Entry.Return) == nil
			return nil
		})
		report.Reusable = report.Reusable && os.Chdir("/") == nil
		_ = reports.Encode(report)
		_ = proc.SetOOMScore(os.Getpid(), ownScore) // With the task's, it would be among the first to be killed.
	}
}

// reportOf carries a plan out, and puts what came of it on the unit's record.
func reportOf(plan launchapi.Plan, unit *unit) launchapi.Report {
	if plan.Container == nil && !plan.Entry.Forks() {
		unit.pinSelf()
	}
	started, err := launch(plan, unit)
	var report record.Report
	switch {
	case err == nil:
		report = started.report()
		defer started.handle.Close()
		unit.pin(started.handle)
	case errors.Is(err, unix.EACCES) && plan.PermissionRemedy != "":
		report.Error = err.Error() + "; " + plan.PermissionRemedy
	default:
		report.Error = err.Error()
		_, report.MayHaveRun = errors.AsType[cutShortError](err)
	}
	unit.record(report)
	return launchapi.Report{Report: report}
}

// launch is the launcher's part of a launch. It returns a task that it has
// started, and does not return if it has become the task itself.
//
// All that can fail or use memory comes before the workload is entered, where it
// would count against the task's limits.
func launch(plan launchapi.Plan, unit *unit) (child *started, err error) {
	if c := plan.Container; c != nil {
		plan.Program = c.Runtime[0]
	}
	stdio, closeStdio, err := openStdio(plan)
	defer closeStdio()
	if err != nil {
		return nil, err
	}
	if err := mountBinds(plan.Binds); err != nil {
		return nil, err
	}
	if err := os.Chdir(plan.Dir); err != nil {
		return nil, err
	}
	program, err := findFromWorkDir(plan)
	if err != nil {
		return nil, err
	}
	// Without CAP_SYS_RESOURCE a score cannot be lowered; the task then keeps ours.
	if err := cgroup.Write("/proc/self", "oom_score_adj", strconv.Itoa(plan.OOMScore)); err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if err := confine(plan); err != nil {
		return nil, err
	}
	if plan.Reveal != "" && plan.WorkDir == "" && errors.Is(unix.Access(program, unix.F_OK), unix.ENOENT) {
		// It was there a moment ago, so it is in a directory that has been covered because the user may not enter it.
		return nil, fmt.Errorf("cannot run %q: %w", plan.Program, unix.EACCES)
	}
	if plan.Container != nil {
		return runContainer(unit.Unit, plan, program, stdio)
	}
	if err := enterWorkload(plan.Entry); err != nil {
		return nil, err
	}
	if plan.Entry.Forks() {
		child, err = forkTask(plan, program, stdio)
	} else {
		err = execTask(plan, program, stdio)
	}
	if err != nil && plan.WorkDir != "" {
		return nil, fmt.Errorf("cannot run %q in the directory %q: %w%s", plan.Program, plan.WorkDir, err, explain(err))
	} else if err != nil {
		return nil, fmt.Errorf("cannot run %q: %w%s", plan.Program, err, explain(err))
	}
	return child, nil
}

// enterWorkload moves the launcher, or only the calling thread, into the task's cgroups.
func enterWorkload(entry launchapi.Entry) error {
	if err := cgroup.MoveSelf(entry.Move); err != nil {
		return err
	}
	return cgroup.MoveThread(entry.Enter)
}

// openCgroups keeps the `tasks` files open that each launch writes to.
type openCgroups map[string]int

func (open openCgroups) reenter(cgroups []string) error {
	for _, dir := range cgroups {
		if _, ok := open[dir]; !ok {
			fd, err := unix.Open(dir+"/tasks", unix.O_WRONLY|unix.O_CLOEXEC, 0)
			if err != nil {
				return err
			}
			open[dir] = fd
		}
		if _, err := unix.Write(open[dir], []byte("0")); err != nil {
			return err
		}
	}
	return nil
}

// findProgram looks the program up as the task's shell would.
func findProgram(plan launchapi.Plan) (string, error) {
	for _, variable := range plan.Env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			_ = os.Setenv("PATH", path)
		}
	}
	program, err := exec.LookPath(plan.Program)
	switch {
	case err == nil, errors.Is(err, exec.ErrDot):
		return program, nil
	case errors.Is(err, exec.ErrNotFound) && strings.Contains(plan.Program, ":"):
		return "", fmt.Errorf("the program %q was not found in the task's PATH; if that is the name of an image, give it as --image", plan.Program)
	case errors.Is(err, unix.ENOENT) && !filepath.IsAbs(plan.Program):
		return "", fmt.Errorf("the program %q was not found in the task's working directory, which by default is a new sandbox; "+
			"give its full path, or copy the program there with --uri", plan.Program)
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("the program %q was not found in the task's PATH (%s); give its full path or set PATH", plan.Program, os.Getenv("PATH"))
	case lacksExecuteBits(plan.Program):
		return "", fmt.Errorf("cannot run %q: permission denied, since the file is not executable; run chmod +x on it, or name its interpreter first", plan.Program)
	default:
		return "", fmt.Errorf("cannot run %q: %w", plan.Program, errors.Unwrap(err))
	}
}

// lacksExecuteBits is true of a file that no user may execute.
func lacksExecuteBits(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 == 0
}

// execTask replaces the launcher with the task. The user changes last, since the other steps need root.
func execTask(plan launchapi.Plan, program string, stdio []uintptr) error {
	for target, fd := range stdio {
		if int(fd) == target {
			continue
		}
		if err := unix.Dup3(int(fd), target, 0); err != nil {
			return err
		}
	}
	if plan.Terminal {
		if err := unix.IoctlSetInt(0, unix.TIOCSCTTY, 0); err != nil {
			return fmt.Errorf("cannot take the terminal: %w", err)
		}
	}
	ofMemory, others := splitRlimits(plan.Rlimits)
	if err := setRlimits(others); err != nil {
		return err
	}
	if err := becomeUser(plan); err != nil {
		return err
	}
	if len(ofMemory) > 0 {
		return execWithin(ofMemory, program, plan)
	}
	return syscall.Exec(program, plan.Argv, plan.Env)
}

// forkTask starts the task as a new process. CLONE_PARENT makes that the keeper's
// child at once, so that the keeper can wait for it while the launcher serves again.
func forkTask(plan launchapi.Plan, program string, stdio []uintptr) (*started, error) {
	sys := &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_PARENT}
	if plan.Entry.CloneInto != "" {
		dir, err := os.Open(plan.Entry.CloneInto)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		sys = &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	}
	sys.Setctty = plan.Terminal
	if u := plan.User; u != nil {
		sys.Credential = u.Credential()
	}
	sys.AmbientCaps = plan.AmbientCapabilities
	if err := setRlimits(plan.Rlimits); err != nil {
		return nil, err
	}
	return fork(program, plan.Argv, &syscall.ProcAttr{Dir: plan.WorkDir, Env: plan.Env, Files: stdio, Sys: sys})
}

// explain adds the likely cause to those errors of execve that mislead.
func explain(err error) string {
	errno, _ := err.(syscall.Errno) //nolint:errorlint // only execve's own error is bare
	return map[syscall.Errno]string{
		unix.ENOENT:  " (its interpreter is missing; a script saved with CRLF line ends has this effect)",
		unix.ENOEXEC: " (a script needs #! as its first two bytes)",
		unix.E2BIG:   " (Linux allows 128 KiB for one argument or variable)",
		unix.ENOMEM:  " (the memory limit may be too small to start it)",
	}[errno]
}
