//go:build windows

// Package hcssupervisor is the helper that runs beside each container, in tasklet-hcs.exe.
// It touches that container, its shim, its log and its record.
package hcssupervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"tasklet/platform_windows/helpers/internal/console"
	"tasklet/platform_windows/kernel/section"
	"tasklet/platform_windows/kernel/stdio"
	"tasklet/platform_windows/protocol/consoleapi"
	"tasklet/platform_windows/protocol/launchapi"
	"tasklet/platform_windows/protocol/shimapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

const (
	// keeperTimeout is how long an outcome waits for the start to be confirmed.
	keeperTimeout = 2 * time.Second
	// startTimeout leaves a Hyper-V pod the time to boot on a busy host.
	startTimeout = 4 * time.Minute
	// cleanUpTimeout bounds the calls that follow a process's end.
	cleanUpTimeout = 10 * time.Second
)

type supervisor struct {
	shimapi.SupervisorConfig
	records *section.Store
	shim    *shimapi.Client
}

// Main has a shim run a container, serves its console and records its outcome. A shim tells
// the exit code only while it lives, and no process in a container can hold a record. So a
// supervisor runs beside each container, as a task does: in a job, and needing neither daemon nor keeper.
//
// A shim that it starts is in that job too, and a container ends with its shim. So ending the job leaves nothing running.
func Main() error {
	var s supervisor
	if err := json.NewDecoder(os.Stdin).Decode(&s.SupervisorConfig); err != nil {
		return err
	}
	s.records = section.NewStore(s.Instance)
	finishOutput, err := s.start()
	if err != nil {
		_, _ = io.WriteString(os.Stdout, err.Error())
		return err
	}
	_, _ = io.WriteString(os.Stdout, launchapi.Started)
	_ = os.Stdout.Close()

	var outcome runtime.Outcome
	if code, err := s.shim.Wait(context.Background(), shimapi.Main); err == nil { // Otherwise the shim has died.
		outcome.Exit = &runtime.Exit{Code: code}
	}
	finishOutput()
	err = s.record(outcome)

	// The daemon does this too, but it may be down for long.
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
	defer cancel()
	_ = s.shim.Delete(ctx, shimapi.Main)
	_ = s.shim.Shutdown(ctx)
	return err
}

func (s *supervisor) start() (finishOutput func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	server, err := console.Listen(consoleapi.AddressOf(s.Instance, s.Container.ID), s.Console)
	if err != nil {
		return nil, err
	}
	pipes := &shimapi.Pipes{}
	if s.SandboxOf != "" {
		s.records.Hold(s.SandboxOf)
	} else if pipes, err = shimapi.NewPipes(s.Instance, stdio.ShapeOfConsole(s.Console)); err != nil {
		return nil, err
	}
	if err := s.create(ctx, pipes); err != nil {
		return nil, err
	}
	ends, err := s.shim.Accept(ctx, shimapi.Main, pipes)
	if err != nil {
		return nil, err
	}
	if err := s.shim.Start(ctx, shimapi.Main); err != nil {
		return nil, err
	}
	server.Env = s.Spec.Process.Env
	server.EndExec = s.endExec
	return server.Serve(ends), nil
}

// create has the spec in a file only while the shim needs it there, since its variables may be secret.
func (s *supervisor) create(ctx context.Context, pipes *shimapi.Pipes) (err error) {
	events, err := serveEvents(s.Instance, s.Container.ID, s.records)
	if err != nil {
		return err
	}
	spec, err := json.Marshal(s.Spec)
	if err != nil {
		return err
	}
	path := filepath.Join(s.Container.Bundle, shimapi.SpecFile)
	defer func() { err = errors.Join(err, os.RemoveAll(path)) }()
	if err := os.WriteFile(path, spec, 0o600); err != nil {
		return err
	}
	if err := s.Container.StartShim(ctx, events); err != nil {
		return err
	}
	if s.shim, err = s.Container.Dial(ctx); err != nil {
		return fmt.Errorf("cannot reach its shim: %w", err)
	}
	return s.shim.Create(ctx, s.Scratch, s.Parents, pipes)
}

func (s *supervisor) endExec(id string) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
	defer cancel()
	_ = s.shim.Kill(ctx, shimapi.ProcessID(id))
	_ = s.shim.Delete(ctx, shimapi.ProcessID(id))
}

// record first waits for the keeper to confirm the start, which must not come after the end.
func (s *supervisor) record(outcome runtime.Outcome) error {
	table := record.Table{Store: s.records}
	for began := time.Now(); time.Since(began) < keeperTimeout; time.Sleep(10 * time.Millisecond) {
		if process, err := table.Process(s.Container.ID); err != nil || !process.StartedAt.IsZero() {
			break
		}
	}
	outcome.FinishedAt = time.Now()
	return table.SetOutcome(s.Container.ID, outcome)
}
