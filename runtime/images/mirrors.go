package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
)

const (
	// mirrorPatience is how long a mirror may take over its first answer to a pull.
	mirrorPatience = 5 * time.Second
	// silenceMemory is how long later pulls pass over a mirror that was silent.
	silenceMemory = time.Minute
)

var errSilentMirror = fmt.Errorf("no answer in %s", mirrorPatience)

// silentMirrors has the time at which each mirror was last silent.
type silentMirrors struct {
	mu    sync.Mutex
	since map[string]time.Time
}

func (s *silentMirrors) add(host string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.since == nil {
		s.since = map[string]time.Time{}
	}
	s.since[host] = time.Now()
}

func (s *silentMirrors) has(host string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.since[host]) < silenceMemory
}

// transientAtMirror is a registry's last word on something that a mirror may yet have.
type transientAtMirror struct{ error }

func (t transientAtMirror) Unwrap() error { return t.error }

// firstThatServes makes an attempt at each mirror and then at the registry, until one succeeds. A host
// that has been silent is asked last, and only if no other could say yes or no.
func (r *repository) firstThatServes(ctx context.Context, need docker.HostCapabilities, attempt func(context.Context, *endpoint) error) error {
	var live, silent []*endpoint
	for _, host := range r.endpoints {
		switch {
		case !host.Capabilities.Has(need):
		case host.isSilent.Load():
			silent = append(silent, host)
		default:
			live = append(live, host)
		}
	}
	var failures []hostFailure
	isFinal := func(f hostFailure) bool { return !f.host.isMirror && !isTransient(f.err) }
	for i, host := range slices.Concat(live, silent) {
		if i == len(live) && slices.ContainsFunc(failures, isFinal) {
			break
		}
		err := r.attemptAt(ctx, host, attempt)
		if err == nil || ctx.Err() != nil || errors.Is(err, ErrNoRoom) {
			return err
		}
		failures = append(failures, hostFailure{host, err})
	}
	return summarize(failures)
}

func (r *repository) attemptAt(ctx context.Context, host *endpoint, attempt func(context.Context, *endpoint) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if host.isMirror && !host.isSilent.Load() {
		defer time.AfterFunc(mirrorPatience, func() {
			if !host.hasAnswered.Load() {
				cancel(errSilentMirror)
			}
		}).Stop()
	}
	err := attempt(ctx, host)
	if err != nil && errors.Is(context.Cause(ctx), errSilentMirror) {
		err = errSilentMirror
	}
	if err == nil || isSilence(err) {
		host.isSilent.Store(err != nil)
	}
	if host.isMirror && isSilence(err) {
		r.store.silentMirrors.add(host.Host)
	}
	return err
}

type hostFailure struct {
	host *endpoint
	err  error
}

// summarize gives the registry's own failure, with those of its mirrors in words.
func summarize(failures []hostFailure) error {
	if len(failures) == 0 {
		return errors.New(`hosts.toml leaves no host that may serve it; give one the capabilities "pull" and "resolve"`)
	}
	main := max(slices.IndexFunc(failures, func(f hostFailure) bool { return !f.host.isMirror }), 0)
	err := failures[main].err
	for _, mirror := range slices.Delete(failures, main, main+1) {
		err = fmt.Errorf("%w (and at the mirror %s: %s)", err, mirror.host.Host, mirror.err.Error())
		if isTransient(mirror.err) && !isSilence(mirror.err) {
			err = transientAtMirror{err}
		}
	}
	return err
}
