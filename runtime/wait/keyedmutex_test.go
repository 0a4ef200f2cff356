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

func TestOneKeysHoldersFollowEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks wait.KeyedMutex[string]
		var all sync.WaitGroup
		began := time.Now()
		for _, key := range []string{"a", "a", "a", "b", "b"} {
			all.Go(func() {
				if release, err := locks.Lock(t.Context(), key); err == nil {
					time.Sleep(time.Hour)
					release()
				}
			})
		}
		all.Wait()
		require.Equal(t, 3*time.Hour, time.Since(began))
		require.Zero(t, locks.Len())
	})
}

func TestAWaitForALockCanBeGivenUp(t *testing.T) {
	var locks wait.KeyedMutex[string]
	release, ok := locks.TryLock("a")
	require.True(t, ok)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := locks.Lock(ended, "a")
	require.ErrorIs(t, err, context.Canceled)
	_, ok = locks.TryLock("a")
	require.False(t, ok, "giving up freed another's lock")
	release()
	_, ok = locks.TryLock("a")
	require.True(t, ok)
}
