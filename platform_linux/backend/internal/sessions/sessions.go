//go:build linux

// Package sessions starts the helpers that hold sessions, and connects to them.
//
// It runs in taskletd. It touches only the helpers and the folders of their sockets.
package sessions

import (
	"encoding/json"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
)

// helper is one that has been started, and waits for its plan.
type helper struct {
	*sessionapi.Conn
	pid int
}

// startHelper runs program, which is the keeper's. listener and input may be nil.
func startHelper(program string, listener, input *os.File) (helper, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return helper{}, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(pair[1]), "daemon")
	defer theirs.Close()
	conn, err := sessionapi.ConnOf(os.NewFile(uintptr(pair[0]), "helper"))
	if err != nil {
		return helper{}, err
	}
	name := sessionapi.ExecName
	if input != nil {
		name = sessionapi.InputName
	}
	command := &exec.Cmd{
		Path: program, Args: []string{name}, Env: []string{"GOMAXPROCS=1"}, Dir: "/",
		ExtraFiles: []*os.File{theirs, listener, input},
		// In its own session it gets no Ctrl-C that is meant for the daemon.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := command.Start(); err != nil {
		_ = conn.Close()
		return helper{}, err
	}
	go func() { _ = command.Wait() }()
	return helper{Conn: conn, pid: command.Process.Pid}, nil
}

func (h helper) begin(plan sessionapi.Plan) error {
	text, err := json.Marshal(plan)
	if err != nil {
		return err
	}
	return h.Send(runtime.SessionMessage{Kind: sessionapi.Begin, Data: text})
}
