package parse

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMoment(t *testing.T) {
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.FixedZone("", 2*3600))
	for _, text := range []string{"90m", "5400", "1.5 hours", "2026-03-01T08:30:00Z", "2026-03-01 10:30", "2026-03-01T10:30:00.000", "1772353800"} {
		got, err := Moment(text, now)
		require.NoError(t, err, text)
		require.WithinDuration(t, now.Add(-90*time.Minute), got, time.Microsecond, text)
	}
	_, err := Moment("01/03/2026", now)
	require.ErrorContains(t, err, "such as 2026-03-01")
}
