//go:build linux

// Package visit runs another process in a unit that has no image. A launcher
// becomes that process, as it would the main one. Its parent is an escort, which
// stays outside the unit and ends the visit if the daemon leaves or dies.
package visit

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/stdio"
	"tasklet/runtime"
)

// Run implements runtime.Sessions.Exec. program is the keeper's.
func Run(ctx context.Context, program string, plan launcher.Plan, streams runtime.Streams) (int, error) {
	ours, theirs, err := launcher.NewConn()
	if err != nil {
		return 0, err
	}
	defer ours.Close()
	defer theirs.Close()
	watched, lifeline, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer lifeline.Close()
	defer watched.Close()

	escort := &exec.Cmd{
		Path: program, Args: []string{launcher.EscortName}, Env: []string{"GOMAXPROCS=1"}, Dir: "/",
		ExtraFiles: []*os.File{theirs, watched}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if plan.Workload == "" { // nothing else would end what the visit leaves
		escort.Env = append(escort.Env, launcher.EscortSweeps)
	}
	plan.Terminal = streams.Terminal
	wait, err := stdio.Start(ctx, escort, streams)
	if err != nil {
		return 0, err
	}
	_ = theirs.Close()
	defer context.AfterFunc(ctx, func() {
		_ = lifeline.Close()
		ours.Close()
	})()
	err = handOver(ours, plan)
	ours.Close()
	switch wait(); {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case err != nil:
		return 0, err
	case !escort.ProcessState.Exited():
		return 0, fmt.Errorf("%s ended early: %v", launcher.EscortName, escort.ProcessState)
	}
	return escort.ProcessState.ExitCode(), nil
}

func handOver(conn *launcher.Conn, plan launcher.Plan) error {
	text, err := json.Marshal(plan)
	if err != nil {
		return err
	}
	report, err := conn.Exchange(text)
	if report.Error != "" {
		return runtime.Refuse("%s", report.Error)
	}
	return err
}
