package wait_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime/wait"
)

func TestOneKeysTurnsFollowEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turns wait.Turns[string]
		var all sync.WaitGroup
		began := time.Now()
		for _, key := range []string{"a", "a", "a", "b", "b"} {
			all.Go(func() {
				if release, err := turns.Take(t.Context(), key); err == nil {
					time.Sleep(time.Hour)
					release()
				}
			})
		}
		all.Wait()
		require.Equal(t, 3*time.Hour, time.Since(began))
		require.Zero(t, turns.Len())
	})
}

func TestAWaitForATurnCanBeGivenUp(t *testing.T) {
	var turns wait.Turns[string]
	release, ok := turns.TryTake("a")
	require.True(t, ok)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := turns.Take(ended, "a")
	require.ErrorIs(t, err, context.Canceled)
	_, ok = turns.TryTake("a")
	require.False(t, ok, "giving up freed another's turn")
	release()
	_, ok = turns.TryTake("a")
	require.True(t, ok)
}
