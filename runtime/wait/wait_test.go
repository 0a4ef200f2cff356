package wait_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime/wait"
)

func TestSparingWaitsForAnInterruptionUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		wait.Interrupt(ctx, func() { t.Error("it was spared") })()
		spare, began := wait.Interrupt(ctx, func() { time.Sleep(time.Hour) }), time.Now()
		cancel()
		spare()
		require.Equal(t, time.Hour, time.Since(began))
	})
}
