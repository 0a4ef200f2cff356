//go:build windows

// Package service installs and runs the daemon as a Windows service.
//
// It runs in taskletd, and touches only its own entry in the service manager.
package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"
)

func connect() (*mgr.Mgr, error) {
	manager, err := mgr.Connect()
	if err != nil {
		return nil, fmt.Errorf("cannot reach the service manager: %w; run as an administrator", err)
	}
	return manager, nil
}

// Install adds a service that starts at boot and after any failure, and starts it.
func Install(name, program string, args ...string) error {
	manager, err := connect()
	if err != nil {
		return err
	}
	defer func() { _ = manager.Disconnect() }()
	config := mgr.Config{StartType: mgr.StartAutomatic, DisplayName: name, Description: "Runs tasks and containers. Stopping it leaves them running."}
	service, err := manager.CreateService(name, program, config, args...)
	if errors.Is(err, windows.ERROR_SERVICE_EXISTS) {
		return fmt.Errorf("the service %s is installed already; to change it, uninstall it first, which leaves the tasks running", name)
	} else if err != nil {
		return err
	}
	defer service.Close()
	const forgetFailuresAfter = 60 // seconds
	if err := errors.Join(
		service.SetRecoveryActions([]mgr.RecoveryAction{{Type: mgr.ServiceRestart, Delay: time.Second}}, forgetFailuresAfter),
		service.SetRecoveryActionsOnNonCrashFailures(true),
	); err != nil {
		slog.Warn("the service may not be restarted after a failure", "error", err)
	}
	if err := service.Start(); err != nil {
		return err
	}
	if state, err := settle(service, svc.StartPending); err != nil || state != svc.Running {
		return errors.Join(fmt.Errorf("the service %s is installed, but did not start; see taskletd.log in the run directory", name), err)
	}
	return nil
}

// Uninstall stops and removes a service. One that is not there is no error.
func Uninstall(name string) error {
	manager, err := connect()
	if err != nil {
		return err
	}
	defer func() { _ = manager.Disconnect() }()
	service, err := manager.OpenService(name)
	if errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		return nil
	} else if err != nil {
		return err
	}
	defer service.Close()
	if _, err := service.Control(svc.Stop); err == nil {
		if _, err := settle(service, svc.Running, svc.StopPending); err != nil {
			return err
		}
	}
	return service.Delete()
}

// settle waits until the service is in none of the passing states.
func settle(service *mgr.Service, passing ...svc.State) (svc.State, error) {
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(50 * time.Millisecond) {
		if status, err := service.Query(); err != nil || !slices.Contains(passing, status.State) {
			return status.State, err
		}
	}
	return 0, errors.New("the service does not answer")
}

// Run serves until the service manager says stop. serve calls ready once it does.
func Run(name string, serve func(ctx context.Context, ready func()) error) error {
	h := &handler{serve: serve}
	if err := svc.Run(name, h); errors.Is(err, windows.ERROR_FAILED_SERVICE_CONTROLLER_CONNECT) {
		return errors.New("--service run is for the service manager; use --service install")
	} else if err != nil {
		return err
	}
	return h.err
}

type handler struct {
	serve func(context.Context, func()) error
	err   error
}

func (h *handler) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (ownCode bool, code uint32) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	status <- svc.Status{State: svc.StartPending, WaitHint: 60_000}
	done := make(chan struct{})
	go func() {
		defer close(done)
		h.err = h.serve(ctx, func() { status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptShutdown} })
	}()
	for {
		select {
		case <-done:
			if h.err != nil {
				return true, 1
			}
			return false, 0
		case request := <-requests:
			switch request.Cmd {
			case svc.Stop, svc.Shutdown:
				status <- svc.Status{State: svc.StopPending}
				stop()
			case svc.Interrogate:
				status <- request.CurrentStatus
			}
		}
	}
}
