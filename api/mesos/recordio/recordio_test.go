package recordio

import (
	"bytes"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestFraming(t *testing.T) {
	var stream bytes.Buffer
	require.NoError(t, Write(&stream, []byte("é\n")))
	require.NoError(t, Write(&stream, []byte("0123456789")))
	require.Error(t, Write(&stream, nil))
	require.Equal(t, "3\né\n10\n0123456789", stream.String())
}

func TestBadStreams(t *testing.T) {
	for stream, want := range map[string]string{
		"3":                       "unexpected EOF",
		"3\n":                     "unexpected EOF",
		"3\nab":                   "unexpected EOF",
		"0\n":                     "length must be",
		"\n":                      "length must be",
		"-1\nx":                   "length must be",
		"1\r\nx":                  "length must be",
		"11\n0123456789a":         "length must be",
		strings.Repeat("1", 5000): "buffer full",
	} {
		_, err := NewReader(strings.NewReader(stream), 10).Read()
		require.ErrorContains(t, err, want, "%.20q", stream)
	}
}

// Whatever records are found in any bytes are within the limit, and survive
// being written again and read a byte at a time.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{"", "1\na2\n\n\n", "002\nab", "5\nab", "99999999999999999999\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		const limit = 64
		var records [][]byte
		var again bytes.Buffer
		for reader := NewReader(bytes.NewReader(stream), limit); ; {
			record, err := reader.Read()
			if err != nil {
				break
			}
			require.LessOrEqual(t, len(record), limit)
			require.NoError(t, Write(&again, record))
			records = append(records, record)
		}
		require.LessOrEqual(t, again.Len(), len(stream))
		reader := NewReader(iotest.OneByteReader(&again), limit)
		for _, want := range records {
			got, err := reader.Read()
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
		_, err := reader.Read()
		require.Equal(t, io.EOF, err)
	})
}

func TestALengthAloneCostsNothing(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := NewReader(strings.NewReader("67108864\nab"), 64<<20).Read()
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}
