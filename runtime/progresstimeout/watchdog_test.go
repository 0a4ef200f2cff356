package progresstimeout_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime/progresstimeout"
)

type slow struct{}

func (slow) Read(p []byte) (int, error) {
	time.Sleep(10 * time.Second)
	return len(p), nil
}

func TestAWatchdogWantsAByteASecond(t *testing.T) {
	for bytes, stalls := range map[int]bool{9: true, 20: false} {
		synctest.Test(t, func(t *testing.T) {
			ctx, watch := progresstimeout.New(t.Context(), time.Minute, "--timeout")
			defer watch.Close()
			for range 100 {
				_, _ = watch.Read(slow{}, make([]byte, bytes))
				time.Sleep(time.Hour) // A slow disk is not the source's fault.
			}
			require.Equal(t, stalls, ctx.Err() != nil, "%d bytes in 10 s", bytes)
		})
	}
}
