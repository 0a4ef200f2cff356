// Package wait has the waits that a context cuts short.
package wait

import (
	"context"
	"time"
)

// Sleep is false if ctx has ended.
func Sleep(ctx context.Context, span time.Duration) bool { return Woken(ctx, nil, span) }

// Woken waits for a Signal, at most for longest. It is false if ctx has ended.
func Woken(ctx context.Context, wake <-chan struct{}, longest time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(longest):
	}
	return ctx.Err() == nil
}

// Signal never blocks. A channel with room for one keeps it for a later wait.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Closed returns nil once done is closed.
func Closed(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Interrupt calls end if ctx ends before spare is called. Once spare has
// returned, end is not running, so what it uses may be closed.
func Interrupt(ctx context.Context, end func()) (spare func()) {
	ended := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(ended)
		end()
	})
	return func() {
		if !stop() {
			<-ended
		}
	}
}
