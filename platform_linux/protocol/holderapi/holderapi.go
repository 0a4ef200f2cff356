//go:build linux

// Package holderapi is what taskletd tells a holder, and how it starts one. Both processes link it.
package holderapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/launchapi"
)

// Hold gives every process of a container its grace period.
//
// The main process is PID 1 of a namespace, and when that exits the kernel
// kills all the others at once: a database would lose what it was saving because
// its wrapper script had gone. An init of ours would prevent that, but it would
// cost every container a process, and some images must be PID 1 themselves.
// So for the time of a stop, a holder traces the main process. A traced process
// pauses at the start of its exit, and the holder lets it finish only when it is the last.
type Hold struct {
	PID   int
	Birth uint64
	Group cgroup.Group
	// Cgroups are for the holder to move into.
	Cgroups []string
}

// Start returns once the process is traced. program is the keeper's.
func (h Hold) Start(ctx context.Context, program string) error {
	config, err := json.Marshal(h)
	if err != nil {
		return err
	}
	answers, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answers.Close()
	holder := &exec.Cmd{
		Path: program, Args: []string{launchapi.HolderName}, Env: []string{"GOMAXPROCS=1"}, Dir: "/",
		Stdin: strings.NewReader(string(config)), Stdout: theirs, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = holder.Start()
	_ = theirs.Close()
	if err != nil {
		return err
	}
	go func() { _ = holder.Wait() }()
	defer context.AfterFunc(ctx, func() { _ = answers.Close() })()
	refusal, err := io.ReadAll(answers)
	if len(refusal) > 0 {
		return errors.New(string(refusal))
	}
	return err
}
