//go:build linux

// Package launcher is the helper process that turns into a task. It does all
// that could stall or be charged to the task, so that the keeper never does.
package launcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	goruntime "runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// Name is the argv[0] that makes the keeper's program act as a launcher.
	Name = "tasklet-launcher"
	// SocketFD is where a launcher finds its socket to the keeper.
	SocketFD = 3
	// failureCode is the exit code of a launcher that ran nothing.
	failureCode = 125
)

// Plan is what a launcher is to do.
type Plan struct {
	Workload string   `json:"workload,omitempty"`
	Entry    Entry    `json:"entry"`
	Program  string   `json:"program"`
	Argv     []string `json:"argv"`
	Env      []string `json:"env"`
	Dir      string   `json:"dir"`
	Stdout   string   `json:"stdout"`
	Stderr   string   `json:"stderr"`
	User     *User    `json:"user,omitempty"`
	OOMScore int      `json:"oomScore"`
}

// Entry is the way into a workload. It is empty if the launcher has been put
// there already. Neither way uses cgroup.procs, which waits about 10 ms.
type Entry struct {
	// TaskFiles are v1 `tasks` files, for the thread that executes the program.
	TaskFiles []string `json:"taskFiles,omitempty"`
	// CloneInto is a v2 cgroup. The program then runs in a child born there,
	// which passes to the keeper when the launcher exits.
	CloneInto string `json:"cloneInto,omitempty"`
}

// User is whom a task runs as.
type User struct {
	UID    int   `json:"uid"`
	GID    int   `json:"gid"`
	Groups []int `json:"groups"`
}

// Report is a launcher's answer. One that became the task just hangs up.
type Report struct {
	Error string `json:"error,omitempty"`
	Child int    `json:"child,omitempty"`
}

// Main waits for a plan and carries it out. It does not return.
func Main() {
	goruntime.LockOSThread()
	syscall.CloseOnExec(SocketFD)
	socket := os.NewFile(SocketFD, "keeper")
	var plan Plan
	// One byte says that Go has started: its threads might not fit a task's limits.
	_, _ = socket.Write([]byte{'\n'})
	if json.NewDecoder(socket).Decode(&plan) == nil {
		child, err := run(plan)
		report := Report{Child: child}
		if err != nil {
			report.Error = err.Error()
		}
		_ = json.NewEncoder(socket).Encode(report)
		// Until the keeper has noted the child, nobody must be able to reap it.
		_, _ = io.Copy(io.Discard, socket)
	}
	os.Exit(failureCode)
}

func run(plan Plan) (child int, err error) {
	if err := errors.Join(redirect(plan.Stdout, 1), redirect(plan.Stderr, 2), os.Chdir(plan.Dir)); err != nil {
		return 0, err
	}
	program, err := find(plan)
	if err != nil {
		return 0, err
	}
	// Without CAP_SYS_RESOURCE a score cannot be lowered; the task then keeps ours.
	err = os.WriteFile("/proc/self/oom_score_adj", []byte(strconv.Itoa(plan.OOMScore)), 0)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return 0, err
	}
	if plan.Entry.CloneInto != "" {
		child, err = fork(plan, program)
	} else {
		err = become(plan, program)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot run %q: %w%s", plan.Program, err, explain(err))
	}
	return child, nil
}

func redirect(path string, target int) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_APPEND|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return unix.Dup3(fd, target, 0)
}

// find looks the program up as the task's shell would.
func find(plan Plan) (string, error) {
	for _, variable := range plan.Env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			_ = os.Setenv("PATH", path)
		}
	}
	program, err := exec.LookPath(plan.Program)
	switch {
	case err == nil, errors.Is(err, exec.ErrDot):
		return program, nil
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("the program %q was not found in the task's PATH (%s); give its full path or set PATH", plan.Program, os.Getenv("PATH"))
	default:
		return "", fmt.Errorf("cannot run %q: %w", plan.Program, errors.Unwrap(err))
	}
}

func become(plan Plan, program string) error {
	for _, file := range plan.Entry.TaskFiles {
		if err := os.WriteFile(file, []byte("0"), 0); err != nil {
			return err
		}
	}
	if u := plan.User; u != nil {
		if err := errors.Join(syscall.Setgroups(u.Groups), syscall.Setgid(u.GID), syscall.Setuid(u.UID)); err != nil {
			return fmt.Errorf("cannot become user %d: %w", u.UID, err)
		}
	}
	return syscall.Exec(program, plan.Argv, plan.Env)
}

func fork(plan Plan, program string) (int, error) {
	cgroup, err := os.Open(plan.Entry.CloneInto)
	if err != nil {
		return 0, err
	}
	defer cgroup.Close()
	sys := &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	if u := plan.User; u != nil {
		sys.Credential = &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}
		for _, group := range u.Groups {
			sys.Credential.Groups = append(sys.Credential.Groups, uint32(group))
		}
	}
	return syscall.ForkExec(program, plan.Argv, &syscall.ProcAttr{Env: plan.Env, Files: []uintptr{0, 1, 2}, Sys: sys})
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
