package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// Every stored value is a version byte, the payload's CRC-32 (IEEE, big
// endian) and the payload.
const (
	formatVersion = 1
	frameBytes    = 1 + crc32.Size
	maxPayload    = MaxValueBytes - frameBytes
)

// ErrDamaged means that a value was read but makes no sense.
var ErrDamaged = errors.New("damaged")

func seal(payload []byte) []byte {
	value := append(make([]byte, 0, frameBytes+len(payload)), formatVersion)
	value = binary.BigEndian.AppendUint32(value, crc32.ChecksumIEEE(payload))
	return append(value, payload...)
}

func unseal(value []byte) ([]byte, error) {
	switch {
	case len(value) < frameBytes:
		return nil, fmt.Errorf("%w: cut to %d bytes", ErrDamaged, len(value))
	case value[0] != formatVersion:
		return nil, fmt.Errorf("%w or from a later release: format %d, not %d", ErrDamaged, value[0], formatVersion)
	case binary.BigEndian.Uint32(value[1:]) != crc32.ChecksumIEEE(value[frameBytes:]):
		return nil, fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	return value[frameBytes:], nil
}
