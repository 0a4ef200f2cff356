// Package progresstimeout ends a download that has all but stopped, and lets a slow one take as
// long as it needs. It runs in taskletd, for image pulls and fetches. It touches only the reads
// that it is given.
package progresstimeout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"
)

// ErrStalled is in the error of a read that a Watchdog has ended.
var ErrStalled = errors.New("stalled")

// Watchdog ends its context once a source gives too little for a whole timeout, by default less than
// a byte a second. Only time spent waiting for the source counts, so a slow disk is not held against
// it. It is for one goroutine.
type Watchdog struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration
	flag    string
	waited  time.Duration
	bytes   int64
	// wanted is how many bytes restart the clock.
	wanted int64
}

// New returns the context to download with. Its error names flag, which sets timeout.
func New(ctx context.Context, timeout time.Duration, flag string) (context.Context, *Watchdog) {
	w := &Watchdog{timeout: timeout, flag: flag, wanted: int64(math.Ceil(timeout.Seconds()))}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	return w.ctx, w
}

// Open times the opening of the source.
func (w *Watchdog) Open(open func() error) error {
	_, err := w.timed(func() (int, error) { return 0, open() })
	return err
}

// Expect sets how many bytes must come in each timeout, and restarts the clock.
func (w *Watchdog) Expect(bytes int64) {
	w.wanted = max(bytes, 1)
	w.waited = 0
}

// Read times one read.
func (w *Watchdog) Read(from io.Reader, p []byte) (int, error) {
	return w.timed(func() (int, error) { return from.Read(p) })
}

// Close ends the context.
func (w *Watchdog) Close() { w.cancel(nil) }

// timed runs one read under what is left of the timeout. A few bytes do not restart the clock, or a
// source could trickle for ever: it restarts only once all that are wanted have come.
func (w *Watchdog) timed(read func() (int, error)) (int, error) {
	began := time.Now()
	wanted := w.wanted
	defer time.AfterFunc(w.timeout-w.waited, func() {
		w.cancel(fmt.Errorf("%w: fewer than %d bytes in %s; try again, or raise the node's %s", ErrStalled, wanted, w.timeout, w.flag))
	}).Stop()
	n, err := read()
	w.bytes += int64(n)
	w.waited += time.Since(began)
	if w.bytes >= w.wanted {
		w.waited = 0
		w.bytes = 0
	}
	if err != nil && !errors.Is(err, io.EOF) {
		// A read that the watchdog has ended says only that it was cancelled, and the cause says
		// why.
		err = cmp.Or(context.Cause(w.ctx), err)
	}
	return n, err
}
