//go:build windows

package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/protocol/launchapi"
	keepercore "tasklet/runtime/keeper"
	"tasklet/runtime/wait"
)

// startSupervised has a new supervisor start a unit's main process, in the job that is
// made for it. The supervisor is killed if ctx ends first.
func startSupervised(ctx context.Context, config launchapi.SupervisorConfig) (process.Handle, int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, 0, err
	}
	stdin, input, err1 := os.Pipe()
	output, stdout, err2 := os.Pipe()
	defer input.Close()
	defer output.Close()
	var supervisor process.Handle
	if err = errors.Join(err1, err2); err == nil {
		supervisor, err = job.Helper{Argv: []string{self, launchapi.SupervisorRole}, Stdin: stdin, Stdout: stdout, Stderr: os.Stderr}.Start()
	}
	_ = stdin.Close()
	_ = stdout.Close()
	if err != nil {
		return 0, 0, fmt.Errorf("cannot start its supervisor: %w", err)
	}
	defer supervisor.Close()
	defer wait.Interrupt(ctx, func() { supervisor.Terminate(job.KilledCode) })()
	var started launchapi.Report
	if json.NewEncoder(input).Encode(config) != nil || json.NewDecoder(output).Decode(&started) != nil {
		return 0, 0, keepercore.MayHaveRun(errors.New("its supervisor died"))
	} else if started.Error != "" {
		return 0, 0, errors.New(started.Error)
	}
	main, err := process.Open(started.PID, started.Birth)
	if err == nil {
		err = json.NewEncoder(input).Encode(started)
	}
	if err != nil {
		return main, 0, keepercore.MayHaveRun(err)
	}
	return main, started.PID, nil
}
