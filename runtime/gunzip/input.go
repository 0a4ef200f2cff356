package gunzip

import (
	"encoding/binary"
	"errors"
	"io"
)

const (
	// inputBytes is a power of two, as outputBytes is.
	inputBytes = 64 << 10
	// inputMargin is more than one round of decodeSymbols loads.
	inputMargin = 16
	// inputPadding is how many zeros follow the stream's end.
	inputPadding = 4 * inputMargin
)

// input is a stream of bits, the lowest of each byte first. Past its end it gives zeros, so that its
// users need no check for that. They ask failure afterwards.
type input struct {
	from io.Reader
	// err is why from has no more.
	err error

	// buffer has bytes up to end. Those before next have been loaded into bits.
	buffer    [inputBytes + 8]byte
	next, end int
	// Loading is safe while next is below limit.
	limit int

	// The lowest count of bits are the next of the stream. Any above them are the ones that follow.
	bits  uint64
	count uint
}

// failure says whether more has been taken than the stream had, or the stream has failed.
func (in *input) failure() error {
	switch {
	case in.err != nil && !errors.Is(in.err, io.EOF):
		return in.err
	case in.next*8-int(in.count) > in.end*8:
		return io.ErrUnexpectedEOF
	}
	return nil
}

// unload gives back the whole bytes that are in bits.
func (in *input) unload() {
	in.next -= int(in.count / 8)
	in.count %= 8
	in.bits &= 1<<in.count - 1
}

// replenish sees that next is below limit.
func (in *input) replenish() {
	if in.next < in.limit {
		return
	}
	in.unload()
	if in.err != nil {
		in.next = min(in.next, in.end+2) // This is past the end, and yet within the padding.
		return
	}
	in.end = copy(in.buffer[:], in.buffer[in.next:in.end])
	in.next = 0
	for in.end <= inputMargin && in.err == nil {
		var n int
		n, in.err = in.from.Read(in.buffer[in.end : inputBytes-inputPadding])
		in.end += n
	}
	in.limit = in.end - inputMargin
	if in.err != nil {
		clear(in.buffer[in.end : in.end+inputPadding])
		in.limit = in.end + inputMargin
	}
}

// peek returns up to 32 bits.
func (in *input) peek(count uint) uint32 {
	if in.count < count {
		in.replenish()
		in.bits |= binary.LittleEndian.Uint64(in.buffer[in.next:]) << in.count
		in.next += int(63-in.count) / 8
		in.count |= 56
	}
	return uint32(in.bits & (1<<count - 1))
}

func (in *input) take(count uint) uint32 {
	value := in.peek(count)
	in.bits >>= count
	in.count -= count
	return value
}

func (in *input) align() { in.take(in.count % 8) }

func (in *input) skipBytes(count int) {
	for range count {
		in.take(8)
	}
}

// skipString goes past the next zero byte.
func (in *input) skipString() {
	for isEnd := false; !isEnd; {
		isEnd = in.take(8) == 0
	}
}

// takeBytes returns at least one byte, if most allows. The stream must be aligned.
func (in *input) takeBytes(most int) []byte {
	in.unload()
	in.replenish()
	start := in.next
	in.next += min(most, max(in.end-in.next, 1))
	return in.buffer[start:in.next]
}
