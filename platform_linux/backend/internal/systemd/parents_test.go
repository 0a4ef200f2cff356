//go:build linux

package systemd

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAParentIsRemovedOnlyWithNoStartInIt(t *testing.T) {
	var parents parentSlices
	removals := 0
	remove := func() error { removals++; return nil }
	done, err := parents.use(t.Context(), "a")
	require.NoError(t, err)
	require.NoError(t, parents.unlessUsed(t.Context(), "a", remove))
	require.Zero(t, removals)
	done()
	require.NoError(t, parents.unlessUsed(t.Context(), "a", remove))
	require.Equal(t, 1, removals)
	require.Empty(t, parents.starts)
}

func TestARemovalHoldsUpOnlyTheStartsInItsOwnParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var parents parentSlices
		go func() {
			_ = parents.unlessUsed(t.Context(), "a", func() error { time.Sleep(time.Minute); return nil })
		}()
		synctest.Wait()
		began := time.Now()
		_, err := parents.use(t.Context(), "b")
		require.NoError(t, err)
		require.Zero(t, time.Since(began))
		_, err = parents.use(t.Context(), "a")
		require.NoError(t, err)
		require.Equal(t, time.Minute, time.Since(began))
	})
}
