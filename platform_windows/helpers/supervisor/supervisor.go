//go:build windows

// Package supervisor is the helper that starts a unit with a console, and serves that
// console. The keeper starts one, from its own program, for each such unit without an image.
package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"os"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/helpers/internal/console"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/stdio"
	"tasklet/platform_windows/protocol/consoleapi"
	"tasklet/platform_windows/protocol/launchapi"
)

// Main starts a unit's main process and serves its console. It stays outside the
// job, so it counts against no limit and is there to log the last output after a kill.
func Main() error {
	var config launchapi.SupervisorConfig
	fromKeeper := json.NewDecoder(os.Stdin)
	if err := fromKeeper.Decode(&config); err != nil {
		return err
	}
	j, child, finish, err := start(config)
	if err != nil {
		return json.NewEncoder(os.Stdout).Encode(launchapi.Report{Error: err.Error()})
	}
	defer finish()
	_ = json.NewEncoder(os.Stdout).Encode(launchapi.Report{PID: child.PID, Birth: child.Birth()})
	if fromKeeper.Decode(new(launchapi.Report)) == nil { // or else no record will ever name the process
		child.Wait(context.Background())
	}
	return j.Terminate() // what it left behind would hold the pipes open
}

func start(config launchapi.SupervisorConfig) (j job.Job, child stdio.Child, finish func(), err error) {
	server, err := console.Listen(consoleapi.AddressOf(config.Instance, config.Unit), config.Console)
	if err != nil {
		return 0, child, nil, err
	}
	j, err1 := job.Open(config.Instance.Name(object.Job, config.Unit))
	record, err2 := object.OpenSection(config.Instance.Name(object.Record, config.Unit))
	if err := errors.Join(err1, err2); err != nil {
		return 0, child, nil, err
	}
	defer windows.Close(record)
	if child, err = stdio.Start(config.Command, j.Home(record), stdio.ShapeOfConsole(config.Console)); err != nil {
		return 0, child, nil, err
	}
	return j, child, server.Serve(child.Ends), nil
}
