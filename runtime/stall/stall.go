// Package stall ends a download that has all but stopped.
package stall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// Watch ends its context once a source gives less than a byte a second for a
// whole timeout. Only time spent waiting for the source counts.
type Watch struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration
	flag    string
	waited  time.Duration
	bytes   int
}

// New returns the context to download with. Its error names flag, which sets timeout.
func New(ctx context.Context, timeout time.Duration, flag string) (context.Context, *Watch) {
	w := &Watch{timeout: timeout, flag: flag}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	return w.ctx, w
}

// Open times the opening of the source.
func (w *Watch) Open(open func() error) error {
	_, err := w.timed(func() (int, error) { return 0, open() })
	return err
}

// Read times one read.
func (w *Watch) Read(from io.Reader, p []byte) (int, error) {
	return w.timed(func() (int, error) { return from.Read(p) })
}

// Close ends the context.
func (w *Watch) Close() { w.cancel(nil) }

func (w *Watch) timed(read func() (int, error)) (int, error) {
	began := time.Now()
	defer time.AfterFunc(w.timeout-w.waited, func() {
		w.cancel(fmt.Errorf("stalled: less than a byte a second for %s; try again, or raise the node's %s", w.timeout, w.flag))
	}).Stop()
	n, err := read()
	w.bytes += n
	w.waited += time.Since(began)
	if float64(w.bytes) >= w.timeout.Seconds() {
		w.waited, w.bytes = 0, 0
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = cmp.Or(context.Cause(w.ctx), err)
	}
	return n, err
}
