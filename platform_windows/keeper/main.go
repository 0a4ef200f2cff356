//go:build windows

// Package keeper is the keeper on Windows. It runs in tasklet-keeper.exe.
//
// It makes each unit's job, starts the main process in it, and records the outcome. A
// kernel object loses its name with its last handle, so the keeper also holds a
// handle to each record, job and main process, for the next daemon to find them.
package keeper

import (
	"errors"
	"log/slog"
	"time"

	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/pipe"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/kernel/section"
	"tasklet/platform_windows/protocol/bootstrap"
	keepercore "tasklet/runtime/keeper"
)

// Main runs the keeper until it has neither a daemon nor a record to hold.
func Main(instance object.Instance) error {
	if lock, err := instance.Lock(bootstrap.Role); lock == 0 {
		return errors.Join(errors.New("the instance has a keeper"), err)
	}
	process.AllowInterrupts()
	store := section.NewStore(instance)
	h, err := newHost(instance, store)
	if err != nil {
		return err
	}
	k, err := keepercore.New(store, h)
	if err != nil {
		return err
	}
	listener, err := pipe.Listen(bootstrap.Pipe(instance))
	if err != nil {
		return err
	}
	go h.run()
	go func() {
		for {
			if conn, err := listener.Accept(); err == nil {
				go k.Serve(conn)
			} else {
				slog.Warn("cannot accept", "error", err)
				time.Sleep(pollInterval)
			}
		}
	}()
	for {
		time.Sleep(10 * time.Second)
		records, err := store.IDs()
		if daemons, _ := k.Activity(); daemons == 0 && len(records) == 0 && err == nil {
			return nil
		}
	}
}
