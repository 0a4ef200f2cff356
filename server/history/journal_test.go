package history

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func journals(t *testing.T, s Store) []string {
	paths, err := filepath.Glob(filepath.Join(s.Dir, journalPrefix+"*"))
	require.NoError(t, err)
	return paths
}

func TestTheNextBootRestoresWhatWasCommitted(t *testing.T) {
	s := Store{Dir: filepath.Join(t.TempDir(), "history")}
	j := s.OpenJournal("first")
	<-j.Commit(task("missing", 1), task("cut", 1))
	j.Close()
	require.NoError(t, s.Put(task("cut", 1)))
	require.NoError(t, os.Truncate(filepath.Join(s.dir(KeyOf("f", "cut")), resultFile), 0))

	// A daemon dies in the middle of a line, and the next one goes on.
	file, err := os.OpenFile(journals(t, s)[0], os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	_, err = file.WriteString(`{"version":1,"ta`)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	j = s.OpenJournal("first")
	<-j.Commit(task("later", 1))
	j.Close()

	s.OpenJournal("second").Close()
	for _, id := range []string{"missing", "cut", "later"} {
		_, err := s.Get(KeyOf("f", id))
		require.NoError(t, err, id)
	}
	require.Empty(t, journals(t, s))
}

func TestAFullJournalIsStoredAndRemoved(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	j := s.OpenJournal("boot")
	const count = 4
	for i := range count {
		large := task(strconv.Itoa(i), 1)
		large.Spec.Labels = map[string]string{"large": strings.Repeat("a", journalBytes/count)}
		<-j.Commit(large)
	}
	j.Close()
	require.Empty(t, journals(t, s))
	keys, err := s.KeysAfter("", 10)
	require.NoError(t, err)
	require.Len(t, keys, count)
}

func TestARestoredResultExpiresAtItsOwnAge(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	old := task("old", 1)
	old.FinishTime = timestamppb.New(time.Now().Add(-2 * time.Hour))
	j := s.OpenJournal("first")
	<-j.Commit(old)
	j.Close()
	s.OpenJournal("second").Close()
	removed, err := s.Expire(t.Context(), time.Now().Add(-time.Hour), func(Key) bool { return false })
	require.NoError(t, err)
	require.Equal(t, 1, removed)
}

func TestHasTellsIncarnationsApart(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	require.NoError(t, s.Put(task("t", 100)))
	require.True(t, s.Has(KeyOf("f", "t"), time.Unix(100, 0)))
	require.False(t, s.Has(KeyOf("f", "t"), time.Unix(101, 0)))
}
