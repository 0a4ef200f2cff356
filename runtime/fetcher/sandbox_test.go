package fetcher

import (
	goruntime "runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLongNamesOfFoldersAreNotKept(t *testing.T) {
	heap := func() int64 {
		var stats goruntime.MemStats
		goruntime.GC()
		goruntime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const folders = 500
	b, err := openSandbox(t.TempDir(), Self, Options{MaxEntries: DefaultMaxEntries}, DiskLimit{})
	require.NoError(t, err)
	defer b.root.Close()
	parent, before := strings.Repeat(strings.Repeat("d", 250)+"/", 15), heap()
	for i := range folders {
		require.NoError(t, b.makeFolder(parent+strconv.Itoa(i), executableMode))
	}
	require.Less(t, heap()-before, int64(folders*len(parent)/2))
	goruntime.KeepAlive(b)
}

func TestAForgottenFolderIsNotMadeAgain(t *testing.T) {
	b, err := openSandbox(t.TempDir(), Self, Options{MaxEntries: DefaultMaxEntries}, DiskLimit{})
	require.NoError(t, err)
	defer b.root.Close()
	require.NoError(t, b.makeFolder("private", 0o700))
	before, err := b.root.Stat("private")
	require.NoError(t, err)
	for i := range maxKnownFolders {
		b.remember(strconv.Itoa(i))
	}
	require.Less(t, len(b.folders), maxKnownFolders)

	require.NoError(t, b.makeFolder("private/inner", executableMode))
	after, err := b.root.Stat("private")
	require.NoError(t, err)
	require.Equal(t, before.Mode(), after.Mode())
	require.Equal(t, 2, b.entries)
}
