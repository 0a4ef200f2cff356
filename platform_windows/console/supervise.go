//go:build windows

package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/job"
	"tasklet/platform_windows/object"
	"tasklet/platform_windows/process"
	"tasklet/platform_windows/stdio"
	"tasklet/runtime"
	"tasklet/runtime/keeper"
	"tasklet/runtime/wait"
)

// Role is the first argument that makes the keeper's program call Supervise.
const Role = "console"

// Orders are the input of a supervisor of a unit without an image.
type Orders struct {
	Instance object.Instance `json:"instance"`
	Unit     runtime.ID      `json:"unit"`
	Command  process.Command `json:"command"`
	Console  runtime.Console `json:"console"`
}

// report is its answer. The keeper sends it back once it has a handle to the process.
type report struct {
	PID   int    `json:"pid"`
	Birth uint64 `json:"birth"`
	Error string `json:"error,omitempty"`
}

// Launch has a new supervisor start a unit's main process, in the job that is
// made for it. The supervisor is killed if ctx ends first.
func (o Orders) Launch(ctx context.Context) (process.Handle, int, error) {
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
		supervisor, err = job.Helper{Argv: []string{self, Role}, Stdin: stdin, Stdout: stdout, Stderr: os.Stderr}.Start()
	}
	if _, _ = stdin.Close(), stdout.Close(); err != nil {
		return 0, 0, fmt.Errorf("cannot start its supervisor: %w", err)
	}
	defer supervisor.Close()
	defer wait.Interrupt(ctx, func() { supervisor.Terminate(job.KilledCode) })()
	var started report
	if json.NewEncoder(input).Encode(o) != nil || json.NewDecoder(output).Decode(&started) != nil {
		return 0, 0, keeper.MayHaveRun(errors.New("its supervisor died"))
	} else if started.Error != "" {
		return 0, 0, errors.New(started.Error)
	}
	main, err := process.Open(started.PID, started.Birth)
	if err == nil {
		err = json.NewEncoder(input).Encode(started)
	}
	if err != nil {
		return main, 0, keeper.MayHaveRun(err)
	}
	return main, started.PID, nil
}

// Supervise starts a unit's main process and serves its console. It stays outside the
// job, so it counts against no limit and is there to log the last output after a kill.
func Supervise() error {
	var orders Orders
	fromKeeper := json.NewDecoder(os.Stdin)
	if err := fromKeeper.Decode(&orders); err != nil {
		return err
	}
	j, child, finish, err := orders.start()
	if err != nil {
		return json.NewEncoder(os.Stdout).Encode(report{Error: err.Error()})
	}
	defer finish()
	_ = json.NewEncoder(os.Stdout).Encode(report{PID: child.PID, Birth: child.Birth()})
	if fromKeeper.Decode(new(report)) == nil { // or else no record will ever name the process
		child.Wait(context.Background())
	}
	return j.Terminate() // what it left behind would hold the pipes open
}

func (o Orders) start() (j job.Job, child stdio.Child, finish func(), err error) {
	server, err := Listen(AddressOf(o.Instance, o.Unit), o.Console)
	if err != nil {
		return 0, child, nil, err
	}
	j, err1 := job.Open(o.Instance.Name(object.Job, o.Unit))
	record, err2 := object.OpenSection(o.Instance.Name(object.Record, o.Unit))
	if err := errors.Join(err1, err2); err != nil {
		return 0, child, nil, err
	}
	defer windows.Close(record)
	if child, err = stdio.Start(o.Command, j.Home(record), stdio.ShapeOfConsole(o.Console)); err != nil {
		return 0, child, nil, err
	}
	return j, child, server.Serve(child.Ends), nil
}
