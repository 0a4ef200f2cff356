package text

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTableAlignsWideCharacters(t *testing.T) {
	var out strings.Builder
	require.NoError(t, Table(&out, [][]string{{"ID", "X"}, {"日本語", ""}, nil, {"a", "b"}}))
	require.Equal(t, "ID      X\n日本語  -\n\na  b\n", out.String())
}

func TestTailKeepsStreamsApartAndIsBounded(t *testing.T) {
	tail := NewTail(3)
	a, b := tail.Stream(), tail.Stream()
	for _, write := range []struct {
		to   io.Writer
		text string
	}{{a, "old\nhal"}, {b, "other\r\n"}, {a, "f\n"}, {b, strings.Repeat("x", 1<<20)}, {b, "more"}} {
		_, _ = io.WriteString(write.to, write.text)
	}
	require.Equal(t, []string{"half", "other", strings.Repeat("x", maxLineBytes)}, tail.Lines())
}
