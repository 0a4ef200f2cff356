package logs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

func TestCRILines(t *testing.T) {
	const stamp = "2026-01-02T02:04:05.000000600Z"
	at := time.Date(2026, 1, 2, 3, 4, 5, 600, time.FixedZone("", 3600))
	full := strings.Repeat("x", maxLineBytes)
	for output, want := range map[string][]string{
		"a\n\nb c\r\n": {"F a", "F ", "F b c\r"},
		"a\nb":         {"F a", "P b"},
		full + "\n":    {"F " + full},
		full + "y\n":   {"P " + full, "F y"},
	} {
		path := filepath.Join(t.TempDir(), "log")
		file := NewCRIFile(path)
		file.Write(nil, at, runtime.Stderr, []byte(output))
		file.Close()
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, stamp+" stderr "+strings.Join(want, "\n"+stamp+" stderr ")+"\n", string(got))
		require.Equal(t, len(output), ContentBytes(got))
	}
}

func TestCRIFileCountsWhatItDropsAndMendsATornLine(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "later")
	file := NewCRIFile(filepath.Join(dir, "log"))
	defer file.Close()
	file.Write(nil, time.Now(), runtime.Stdout, []byte("lost\n"))
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "log"), []byte("torn"), 0o600))
	file.Write(nil, time.Now(), runtime.Stdout, []byte("one\n"))
	file.Write(nil, time.Now(), runtime.Stdout, []byte("two\n"))
	got, err := os.ReadFile(filepath.Join(dir, "log"))
	require.NoError(t, err)
	require.Regexp(t, `^torn\n\S+ stderr F tasklet: 5 bytes .*\n\S+ stdout F one\n\S+ stdout F two\n$`, string(got))
}
