//go:build linux

package backend

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

// busyStarter is a systemd that has started the keeper, and is too busy to say so.
type busyStarter struct{ startKeeper func() }

func (busyStarter) CanStartKeeper() bool { return true }

func (s busyStarter) StartKeeper(ctx context.Context, _ string, _ []byte) error {
	s.startKeeper()
	<-ctx.Done()
	return ctx.Err()
}

func TestAKeeperIsFoundBeforeSystemdAnswers(t *testing.T) {
	control := keeperControl{program: "true", lock: t.TempDir()}
	starter := busyStarter{startKeeper: func() {
		for t.Context().Err() == nil {
			if lock, _ := control.tryKeeperLock(); lock != nil {
				context.AfterFunc(t.Context(), func() { _ = lock.Close() })
				return
			}
		}
	}}
	require.NoError(t, control.startService(t.Context(), starter))
}
