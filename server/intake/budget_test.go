package intake

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOneCallerCannotShutOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget()
		release, err := b.Read(t.Context(), "greedy", MaxBytes)
		require.NoError(t, err)
		_, err = b.Read(t.Context(), "greedy", SmallBytes+1)
		require.ErrorIs(t, err, ErrBusy)
		_, err = b.Read(t.Context(), "other", MaxBytes)
		require.NoError(t, err)

		_, err = b.Read(t.Context(), "third", SmallBytes+1)
		require.ErrorIs(t, err, ErrBusy, "the total is used up")
		_, err = b.Read(t.Context(), "greedy", SmallBytes)
		require.NoError(t, err, "a small call needs no room")

		release()
		release()
		_, err = b.Read(t.Context(), "third", MaxBytes)
		require.NoError(t, err, "a refusal has kept nothing")
	})
}

func TestFewCallsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget()
		release, err := b.Decode(t.Context(), "", MaxFootprint)
		require.NoError(t, err)
		results := make(chan error)
		for range maxWaiting {
			go func() {
				_, err := b.Decode(t.Context(), "", 1<<20)
				results <- err
			}()
		}
		synctest.Wait()
		began := time.Now()
		_, err = b.Decode(t.Context(), "", 1<<20)
		require.ErrorIs(t, err, ErrBusy)
		require.Zero(t, time.Since(began), "in the bubble's time")

		release()
		for range maxWaiting {
			require.NoError(t, <-results)
		}
	})
}
