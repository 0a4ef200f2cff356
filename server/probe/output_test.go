package probe

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/server/model"
)

func TestNoPartOfASecretIsKeptWhereverTheOutputIsCut(t *testing.T) {
	const secret = "0123456789"
	for padding := model.MaxCheckOutputBytes - 2*len(secret); padding < model.MaxCheckOutputBytes+len(secret); padding++ {
		filler := strings.Repeat("x", padding)
		kept := newOutput([]string{"", "234", secret})
		for _, part := range []string{filler, secret[:4], secret[4:], filler} {
			_, _ = io.WriteString(kept, part)
		}
		require.Regexp(t, `^x*(REDACTED)?x+$`, kept.end())
		require.LessOrEqual(t, strings.Count(kept.end(), "x"), model.MaxCheckOutputBytes)
		require.Regexp(t, `^x+(REDACTED)?x*$`, kept.beginningOf(strings.NewReader(filler+secret+filler)))
	}
}
