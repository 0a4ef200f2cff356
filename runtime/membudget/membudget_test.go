package membudget

import (
	"runtime/debug"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestALargeReservationWaitsAndHoldsUpNoOrdinaryOne(t *testing.T) {
	const percent = 77
	defer debug.SetGCPercent(debug.SetGCPercent(percent))
	synctest.Test(t, func(t *testing.T) {
		releaseFirst, err := Reserve(t.Context(), Max)
		require.NoError(t, err)
		second := make(chan func(), 1)
		go func() {
			release, _ := Reserve(t.Context(), Max)
			second <- release
		}()
		synctest.Wait()
		require.Empty(t, second)

		release, err := Reserve(t.Context(), Tar)
		require.NoError(t, err)
		release()

		releaseFirst()
		(<-second)()
	})
	require.Equal(t, percent, debug.SetGCPercent(percent), "the collector's pace is put back")
}

func TestASlowHostHoldsUpOnlyItsOwnDownloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begun := make(chan func(), maxDownloads)
		for range maxDownloads {
			go func() {
				release, _ := Download(t.Context(), "slow")
				begun <- release
			}()
		}
		synctest.Wait()
		require.Len(t, begun, maxDownloadsOfHost)

		release, err := Download(t.Context(), "other")
		require.NoError(t, err)
		release()

		for range maxDownloads {
			(<-begun)()
		}
		require.Empty(t, hosts)
	})
}
