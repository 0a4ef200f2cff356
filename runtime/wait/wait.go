// Package wait has the waits that a context cuts short: for a time, a wake-up, a condition or a
// lock. Any process may use it, the keeper too, so it imports only the standard library and does no
// I/O.
package wait

import (
	"context"
	"time"
)

// Sleep waits for span. It returns false if ctx has ended.
func Sleep(ctx context.Context, span time.Duration) bool { return Woken(ctx, nil, span) }

// Woken waits for a Signal on wake, but no more than longest. It returns false if ctx has ended,
// and does not tell a signal from a timeout: the caller looks at its state again in both cases.
func Woken(ctx context.Context, wake <-chan struct{}, longest time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(longest):
	}
	return ctx.Err() == nil
}

// Signal wakes a goroutine that is in Woken, and never blocks. Give the channel room for one. A
// signal that comes while the goroutine is busy is then kept for its next wait, and is not lost.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Closed waits until done is closed, and returns ctx's error if that ends first.
func Closed(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Interrupt calls end if ctx ends before stopAndWait is called. Unlike context.AfterFunc's stop,
// stopAndWait waits for an end that has begun. So once it has returned, what end uses may be
// closed, with no risk that end acts on a descriptor that has been reused.
func Interrupt(ctx context.Context, end func()) (stopAndWait func()) {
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

// Poll asks done, less and less often, until it says yes. It is false if ctx has ended first.
func Poll(ctx context.Context, done func() bool) bool {
	const longestPause = 50 * time.Millisecond
	for pause := time.Millisecond; !done(); pause = min(2*pause, longestPause) {
		if !Sleep(ctx, pause) {
			return false
		}
	}
	return true
}
