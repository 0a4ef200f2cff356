package record

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

// FuzzRead replaces one value, with or without a good checksum. Whatever it is,
// the record is read, and the rest of it is as before.
func FuzzRead(f *testing.F) {
	keys := slices.Sorted(maps.Keys(version1))
	for i, key := range keys {
		f.Add(uint(i), version1[key], false)
		f.Add(uint(i), version1[key][frameBytes:], true)
	}
	f.Add(uint(0), []byte(`{"specParts":9223372036854775807}`), true)
	f.Fuzz(func(t *testing.T, which uint, value []byte, sealed bool) {
		key := keys[which%uint(len(keys))]
		if sealed {
			value = seal(value)
		}
		rec, err := open(func(values map[Key][]byte) { values[key] = value }).Read(id)
		require.NoError(t, err)
		require.False(t, rec.Incomplete, "a unit that has run would be removed as debris")
		if _, err := unseal(value); err != nil {
			require.Contains(t, rec.Damage, string(key))
		}
		if key != keyNotes {
			require.Equal(t, "n", string(rec.Notes))
		}
		if key != keyOutcome {
			require.EqualValues(t, 9, rec.Outcome.Exit.Signal)
		}
	})
}

// FuzzRoundTrip repeats a piece, so that specs of several values come up.
func FuzzRoundTrip(f *testing.F) {
	f.Add([]byte{}, uint16(0), []byte{})
	f.Add([]byte("x"), uint16(maxPayload), []byte("notes"))
	f.Add([]byte("abc"), uint16(maxPayload), []byte{0})
	f.Fuzz(func(t *testing.T, piece []byte, count uint16, notes []byte) {
		def := runtime.Definition{ID: id, Kind: runtime.KindTask, Spec: bytes.Repeat(piece[:min(len(piece), 4)], int(count)), Notes: notes}
		table := Table{Store: NewMemory(nil)}
		if err := table.Create(def, "/w"); len(notes) > runtime.MaxNotesBytes {
			require.ErrorContains(t, err, "over the limit")
			return
		}
		rec, err := table.Read(id)
		require.NoError(t, err)
		require.Empty(t, rec.Damage)
		require.True(t, bytes.Equal(def.Spec, rec.Spec) && bytes.Equal(notes, rec.Notes))
	})
}
