package images

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"tasklet/runtime/progresstimeout"
	"tasklet/runtime/wait"
)

const (
	// A pull's first request is soon given up, since its failure is mostly a wrong name or address.
	// Later ones are tried again for 13 s, which outlasts the restart of a registry.
	resolveRetries  = 3
	downloadRetries = 7
	firstPause      = 100 * time.Millisecond
	// longestPause bounds what a registry may ask for with Retry-After.
	longestPause = 30 * time.Second
	// minBytesPerSecond is the least that counts as progress.
	minBytesPerSecond = 1024
)

// brokenReply is a reply whose body ended early, for whatever reason.
type brokenReply struct{ cause error }

func (b brokenReply) Error() string { return "the reply broke off: " + b.cause.Error() }
func (b brokenReply) Unwrap() error { return b.cause }

// isSilence is true of a failure that has cost a timeout.
func isSilence(err error) bool {
	timeout, isNetwork := errors.AsType[net.Error](err)
	return errors.Is(err, progresstimeout.ErrStalled) || errors.Is(err, errSilentMirror) || isNetwork && timeout.Timeout()
}

// isTransient is true of a failure that the same request may not meet again.
func isTransient(err error) bool {
	if _, ok := errors.AsType[transientAtMirror](err); ok {
		return true
	}
	if status := statusOf(err); status != 0 {
		return status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
	}
	_, isBroken := errors.AsType[brokenReply](err)
	_, isNetwork := errors.AsType[*net.OpError](err)
	return isBroken || isNetwork || isSilence(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// isProgress is true if a download of that size has gained enough in that time to end some day.
func isProgress(gained, size int64, took time.Duration) bool {
	return gained > 0 && float64(gained) >= min(minBytesPerSecond*max(took.Seconds(), 1), float64(size)/10)
}

// retrier counts the failures since the last progress.
type retrier struct {
	most             int
	failures, stalls int
}

func (r *retrier) reset() { *r = retrier{most: r.most} }

// again pauses, and reports whether another attempt is due. A stall has taken long already, so it
// gets only one.
func (r *retrier) again(ctx context.Context, err error) bool {
	if isSilence(err) && !errors.Is(err, errSilentMirror) {
		r.stalls++
	}
	if !isTransient(err) || r.failures == r.most || r.stalls > 1 {
		return false
	}
	pause := firstPause << r.failures
	if refused, ok := errors.AsType[refusal](err); ok {
		pause = max(pause, min(refused.retryAfter, longestPause))
	}
	r.failures++
	return wait.Sleep(ctx, pause)
}

// retrying makes up to 1+most attempts.
func retrying(ctx context.Context, most int, attempt func() error) error {
	retry := retrier{most: most}
	for {
		if err := attempt(); err == nil || !retry.again(ctx, err) {
			return err
		}
	}
}
