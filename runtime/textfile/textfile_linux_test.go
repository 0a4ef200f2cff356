package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFileWithoutAnEndIsRefused(t *testing.T) {
	_, err := Read("/dev/zero")
	require.EqualError(t, err, "/dev/zero is over the limit of 4 MiB")
}

func TestANamedPipeIsReadOnlyIfItHasAWriter(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	_, err := Read(path)
	require.ErrorContains(t, err, "a pipe that nothing writes to")

	writer, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	long := strings.Repeat("more than a pipe holds\n", 10_000)
	go func() {
		defer writer.Close()
		_, _ = writer.WriteString(long)
	}()
	text, err := Read(path)
	require.NoError(t, err)
	require.Equal(t, long, text)
}
