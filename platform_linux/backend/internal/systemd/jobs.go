//go:build linux

package systemd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

var errJobFailed = errors.New("systemd's job failed")

// jobEnd is what systemd's signal JobRemoved says.
type jobEnd struct {
	id     uint32
	result string
}

// jobWatcher tells callers of the ends of their jobs.
//
// The library can do that too, but it takes one lock both for the whole of each call and for each report.
// With several callers it then reports more slowly than jobs end, and on a slow host it never catches up.
type jobWatcher struct {
	mu sync.Mutex
	// waiting has the unit that each caller's job is for.
	waiting map[chan jobEnd]string
}

// follow returns when the connection closes the channel.
func (w *jobWatcher) follow(signals <-chan *dbus.Signal) {
	for signal := range signals {
		var end jobEnd
		var path dbus.ObjectPath
		var unit string
		if signal.Name != "org.freedesktop.systemd1.Manager.JobRemoved" || dbus.Store(signal.Body, &end.id, &path, &unit, &end.result) != nil {
			continue
		}
		w.mu.Lock()
		for ends, awaited := range w.waiting {
			if awaited == unit && len(ends) < cap(ends) {
				ends <- end
			}
		}
		w.mu.Unlock()
	}
}

// await queues a job for a unit and waits until it has ended, or until the OS shows
// its effect: with many units, systemd takes milliseconds more to say so.
func (w *jobWatcher) await(ctx context.Context, conn *sd.Conn, unit string, inEffect func() bool, queue func() (id int, err error)) error {
	// The watch comes first, since the job can end before we have read its ID. The unit's earlier jobs can end meanwhile too.
	ends := make(chan jobEnd, 16)
	w.mu.Lock()
	w.waiting[ends] = unit
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.waiting, ends)
	}()

	id, err := queue()
	if err != nil {
		return err
	}
	for began := time.Now(); conn.Connected(); {
		if inEffect() {
			return nil
		}
		select {
		case end := <-ends:
			if int(end.id) != id {
				continue
			} else if end.result != "done" {
				return fmt.Errorf("%w (%s); see journalctl", errJobFailed, end.result)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(time.Millisecond+time.Since(began)/50, poll)):
		}
	}
	return dbus.ErrClosed
}
