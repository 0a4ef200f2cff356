package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoLogFormatPassesControlCharactersOn(t *testing.T) {
	for _, control := range []string{"\x1b", "\x7f", "\u009b", "\u202e", "\U000e0041"} {
		var asText, asJSON strings.Builder
		observeConfig{}.logger(&asText).Info(control, "task", control)
		observeConfig{logJSON: true}.logger(&asJSON).Info(control, "task", control)
		require.NotContains(t, asText.String()+asJSON.String(), control)
		var entry struct{ Task string }
		require.NoError(t, json.Unmarshal([]byte(asJSON.String()), &entry))
		require.Equal(t, control, entry.Task)
	}
}
