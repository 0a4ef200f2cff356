package agent

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/runtime"
	"tasklet/runtime/volumes"
	"tasklet/runtime/wait"
	"tasklet/server/history"
	"tasklet/server/rpcerror"
)

// core is what all the agent's parts share: the runtime, the lifetime of
// background work, and the two locks that span parts. doc.go has the lock order.
type core struct {
	rt      runtime.Runtime
	config  Config
	history history.Store
	volumes *volumes.Store
	journal *history.Journal

	// ctx ends with Close. Work runs under it, never under a caller's context,
	// so that a client that leaves cannot interrupt a step halfway.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	// adminMu orders the changes to frameworks and to the node's notes. It is held
	// while they are written. The node's notes change only under both locks, so
	// either is enough to read them.
	adminMu sync.Mutex

	// mu guards all that admission reads, and the state that changes with a task's.
	// Once the daemon serves, it is never held across I/O.
	mu sync.Mutex
	// serving is false before the first listing has been taken in, and after Close.
	serving bool
}

// actionTimeout bounds one try of a step that calls the runtime.
const actionTimeout = time.Minute

var errClosing = status.Error(codes.Unavailable, "taskletd is stopping")

// unavailable reports a failure of the node that a later try may not meet.
func unavailable(doing string, err error) error {
	if errors.Is(err, runtime.ErrRefused) {
		return rpcerror.From(err)
	}
	return status.Errorf(codes.Unavailable, "cannot %s: %v", doing, err)
}

func (c *core) sandboxes() string { return filepath.Join(c.config.DataDir, "sandboxes") }

// await returns nil once done is closed, or an error if the caller leaves or the agent closes first.
func (c *core) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-c.ctx.Done():
		return errClosing
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// backoff is the pause after a number of failures in a row.
func backoff(failures int) time.Duration {
	return min(20*time.Millisecond<<min(failures, 10), 10*time.Second)
}

// retryInBackground repeats work until it succeeds or the agent closes. Whatever
// is left undone then, the next daemon finds in its first listing. The caller must hold mu.
func (c *core) retryInBackground(doing string, work func(context.Context) error) {
	if !c.serving {
		return
	}
	c.background.Go(func() {
		for failures := 0; ; failures++ {
			ctx, cancel := context.WithTimeout(c.ctx, actionTimeout)
			err := work(ctx)
			cancel()
			if err == nil || c.ctx.Err() != nil {
				return
			}
			slog.Warn("cannot "+doing+"; will try again", "error", err)
			wait.Sleep(c.ctx, backoff(failures))
		}
	})
}
