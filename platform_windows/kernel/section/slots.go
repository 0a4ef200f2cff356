// Package section keeps records in the kernel: each is a named section of shared
// memory, which lasts as long as some process has a handle to it.
//
// A section's first page is a directory of 32-bit little-endian words: the
// format's version, and from byte 32 on, two headers of 16 bytes for each key.
// A header is a sequence number, a length and a CRC-32. After that page each
// header has a slot of 64 KiB, which takes memory only as far as it is written.
//
// A value goes to the slot that is not current, and its sequence number is
// stored last. So a writer that dies leaves the value before.
//
// taskletd, the keeper and the helpers may all use it.
package section

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

const (
	pageBytes = 4096
	keys      = 127
	// Bytes is the size of a section.
	Bytes = pageBytes + keys*2*record.MaxValueBytes
	// formatVersion is replaced by 0 when a record is removed.
	formatVersion = 1
)

type header struct {
	sequence, length, checksum atomic.Uint32
	_                          uint32
}

type directory struct {
	version atomic.Uint32
	_       [7]uint32
	headers [keys][2]header
}

// slots is a view of a section. Each key has one writer at a time.
type slots struct {
	*directory
	// commit returns a range of the section, backed by memory.
	commit func(offset, length int) ([]byte, error)
}

// The fixedKeys come first, then the parts of the spec, and the lastKeys from the end backwards, where no spec is long enough to reach.
var fixedKeys = []record.Key{"header", "notes", "process", "outcome"}

var lastKeys = []record.Key{"stop", "overdue"}

func index(key record.Key) (int, error) {
	if i := slices.Index(fixedKeys, key); i >= 0 {
		return i, nil
	} else if i := slices.Index(lastKeys, key); i >= 0 {
		return keys - 1 - i, nil
	}
	part, err := strconv.ParseUint(strings.TrimPrefix(string(key), "spec."), 10, 16)
	if err != nil || int(part) >= keys-len(lastKeys)-len(fixedKeys) {
		return 0, runtime.Refuse("a record has no room for %q; make the spec smaller", key)
	}
	return len(fixedKeys) + int(part), nil
}

func (s slots) check(key record.Key) (int, error) {
	switch version := s.version.Load(); version {
	case formatVersion:
		return index(key)
	case 0:
		return 0, runtime.ErrNotFound
	default:
		return 0, fmt.Errorf("%w or from a later release: format %d, not %d", record.ErrDamaged, version, formatVersion)
	}
}

// current returns the slot with the higher sequence number, and that: 0 if there is no value.
func (s slots) current(i int) (slot int, sequence uint32) {
	for {
		first := s.headers[i][0].sequence.Load()
		second := s.headers[i][1].sequence.Load()
		if first != s.headers[i][0].sequence.Load() {
			continue // the writer has moved on in between
		} else if second > first {
			return 1, second
		}
		return 0, first
	}
}

func (s slots) data(i, slot int, length uint32) ([]byte, error) {
	if length == 0 {
		return nil, nil
	}
	return s.commit(pageBytes+(2*i+slot)*record.MaxValueBytes, int(min(length, record.MaxValueBytes)))
}

func (s slots) get(key record.Key) ([]byte, error) {
	for {
		i, err := s.check(key)
		if err != nil {
			return nil, err
		}
		slot, sequence := s.current(i)
		if sequence == 0 {
			return nil, record.ErrNoValue
		}
		head := &s.headers[i][slot]
		shared, err := s.data(i, slot, head.length.Load())
		value := slices.Clone(shared)
		checksum := head.checksum.Load()
		switch {
		case err != nil:
			return nil, err
		case head.sequence.Load() != sequence: // overwritten as we read
		case crc32.ChecksumIEEE(value) != checksum:
			return nil, fmt.Errorf("%w: wrong checksum", record.ErrDamaged)
		default:
			return value, nil
		}
	}
}

func (s slots) put(key record.Key, value []byte) error {
	i, err := s.check(key)
	if err != nil {
		return err
	} else if len(value) > record.MaxValueBytes {
		return fmt.Errorf("a value of %d bytes does not fit a slot", len(value))
	}
	slot, sequence := s.current(i)
	head := &s.headers[i][1-slot]
	head.sequence.Store(0)
	shared, err := s.data(i, 1-slot, uint32(len(value)))
	if err != nil {
		return err
	}
	copy(shared, value)
	head.length.Store(uint32(len(value)))
	head.checksum.Store(crc32.ChecksumIEEE(value))
	head.sequence.Store(sequence + 1)
	return nil
}

// make empties a section that is new, or whose record was removed.
func (s slots) make() {
	if s.version.Load() != 0 {
		return
	}
	for i := range s.headers {
		s.headers[i][0].sequence.Store(0)
		s.headers[i][1].sequence.Store(0)
	}
	s.version.Store(formatVersion)
}
