package section

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

func over(memory []byte) slots {
	return slots{(*directory)(unsafe.Pointer(&memory[0])), func(offset, length int) ([]byte, error) { return memory[offset : offset+length], nil }}
}

func TestVersion1Opens(t *testing.T) {
	require.EqualValues(t, pageBytes, unsafe.Sizeof(directory{}))
	memory := make([]byte, Bytes)
	memory[0] = 1
	// The second slot of the second key has the later value.
	for slot, value := range []string{"earlier", "later"} {
		for i, word := range []uint32{uint32(7 + slot), uint32(len(value)), crc32.ChecksumIEEE([]byte(value))} {
			binary.LittleEndian.PutUint32(memory[64+16*slot+4*i:], word)
		}
		copy(memory[4096+(2+slot)*65536:], value)
	}
	value, err := over(memory).get("notes")
	require.NoError(t, err)
	require.Equal(t, "later", string(value))

	memory[4096+3*65536]++
	_, err = over(memory).get("notes")
	require.ErrorIs(t, err, record.ErrDamaged)
	_, err = over(memory).get("spec.120")
	require.ErrorIs(t, err, record.ErrNoValue)
	require.ErrorIs(t, over(memory).put("spec.121", nil), runtime.ErrRefused)
}

func TestAWriterThatDiesLeavesTheValueBefore(t *testing.T) {
	memory := make([]byte, Bytes)
	s := over(memory)
	s.make()
	require.NoError(t, errors.Join(s.put("notes", []byte("first")), s.put("notes", []byte("second"))))
	dying := s
	dying.commit = func(offset, _ int) ([]byte, error) {
		copy(memory[offset:], "half")
		return nil, errors.New("killed")
	}
	require.Error(t, dying.put("notes", []byte("third")))
	value, err := s.get("notes")
	require.NoError(t, err)
	require.Equal(t, "second", string(value))
}

func TestAReaderThatIsOvertakenReadsAgain(t *testing.T) {
	s := over(make([]byte, Bytes))
	s.make()
	require.NoError(t, s.put("notes", []byte("old")))
	slow, latest := s, bytes.Repeat([]byte("new"), 100)
	overtake := func() error { return errors.Join(s.put("notes", nil), s.put("notes", latest)) }
	slow.commit = func(offset, length int) ([]byte, error) {
		require.NoError(t, overtake())
		overtake = func() error { return nil }
		return s.commit(offset, length)
	}
	value, err := slow.get("notes")
	require.NoError(t, err)
	require.Equal(t, latest, value)
}
