package timespan

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for want, texts := range map[time.Duration][]string{
		90 * time.Second:       {"90s", "+90s", "1m30s", "1.5m", "90secs", " 1 MIN 30 Sec ", "90\u00a0seconds", "0.025hrs"},
		168 * time.Hour:        {"168h", "7d", "7 days", "1weeks", "1w"},
		500 * time.Millisecond: {"500ms", ".5s", "500000us"},
	} {
		for _, text := range texts {
			got, err := Parse(text)
			require.NoError(t, err, text)
			require.Equal(t, want, got, text)
		}
	}
	for _, text := range []string{"", "7", "1m30", "s", "-1s", "1,5s", "1 month", "1:30", "300000w"} {
		_, err := Parse(text)
		require.Error(t, err, text)
	}
}
