// Package transcript keeps the output of what a test runs.
package transcript

import (
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Buffer is output that may be read while it is written.
type Buffer struct {
	// Dawdle, if set, comes before each write.
	Dawdle func()

	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(output []byte) (int, error) {
	if b.Dawdle != nil {
		b.Dawdle()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(output)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Success returns what a command printed, which must succeed.
func Success(tb testing.TB, command *exec.Cmd) string {
	tb.Helper()
	output, err := command.CombinedOutput()
	require.NoError(tb, err, "%s", output)
	return string(output)
}

// Failure returns what a command printed, which must fail.
func Failure(tb testing.TB, command *exec.Cmd) string {
	tb.Helper()
	output, err := command.CombinedOutput()
	require.Error(tb, err, "%s", output)
	return string(output)
}
