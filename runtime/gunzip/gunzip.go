// Package gunzip decompresses gzip (RFC 1951 and 1952). It runs in taskletd, and touches only the
// reader that it is given.
//
// Most of the time of a pull goes to this. compress/gzip and klauspost/compress take their input a byte
// at a time, so as to read nothing past the stream's end. This reader may read ahead, which lets it
// load eight bytes at once and copy in whole words. BenchmarkReaders compares the three.
package gunzip

import (
	"compress/gzip"
	"errors"
	"hash/crc32"
	"io"
)

var errCorrupt = errors.New("gzip: the compressed data is corrupt")

const (
	// historyBytes is the farthest that a match can reach back.
	historyBytes = 32 << 10
	// outputBytes is a power of two, so that a mask can stand in for the checks of bounds.
	outputBytes = 256 << 10
	// outputMargin has room for what one round of decodeSymbols writes.
	outputMargin = 512
)

// Reader reads the members of a gzip stream as one. Like the gzip program, it ignores what follows
// the last of them, such as the padding of a tape.
type Reader struct {
	input input
	// step decodes some more, and sets the next step.
	step func() error
	err  error

	// output has what is decoded up to written. Read has given out that up to read, and checksum and
	// size cover that up to summed.
	output                [outputBytes + outputMargin]byte
	read, summed, written int
	checksum, size        uint32

	isLastBlock bool
	// storedBytes is what is left of a block that is not compressed.
	storedBytes         int
	literals, distances table
	// hasFixedCodes spares building those tables again, for blocks that can be ten bits long.
	hasFixedCodes bool
}

// NewReader reads nothing yet.
func NewReader(from io.Reader) *Reader {
	r := &Reader{}
	r.input.from = from
	r.step = r.readHeader
	return r
}

func (r *Reader) Read(p []byte) (int, error) {
	for r.read == r.written {
		if r.err != nil {
			return 0, r.err
		}
		if r.written >= outputBytes-outputMargin {
			r.written = copy(r.output[:], r.output[r.written-historyBytes:r.written])
			r.read = r.written
			r.summed = r.written
		}
		r.err = r.step()
		if err := r.input.failure(); err != nil {
			r.err = err
			r.written = r.read // It may have been decoded from the padding.
		}
		r.checksum = crc32.Update(r.checksum, crc32.IEEETable, r.output[r.summed:r.written])
		r.size += uint32(r.written - r.summed)
		r.summed = r.written
	}
	n := copy(p, r.output[r.read:r.written])
	r.read += n
	return n, nil
}

// magic is the two bytes that begin a member, and the method, which is always deflate.
const magic = 0x08_8b_1f

func (r *Reader) readHeader() error {
	const (
		hasChecksum = 1 << (iota + 1)
		hasExtra
		hasName
		hasComment
	)
	in := &r.input
	if in.take(24) != magic {
		return gzip.ErrHeader
	}
	flags := in.take(8)
	in.skipBytes(6) // The time, the level and the OS.
	if flags&hasExtra != 0 {
		in.skipBytes(int(in.take(16)))
	}
	if flags&hasName != 0 {
		in.skipString()
	}
	if flags&hasComment != 0 {
		in.skipString()
	}
	if flags&hasChecksum != 0 {
		in.skipBytes(2)
	}
	r.checksum = 0
	r.size = 0
	r.step = r.readBlockHeader
	return nil
}

func (r *Reader) endBlock() {
	r.step = r.readBlockHeader
	if r.isLastBlock {
		r.step = r.readTrailer
	}
}

func (r *Reader) readTrailer() error {
	in := &r.input
	in.align()
	checksum := in.take(32)
	size := in.take(32)
	if checksum != r.checksum || size != r.size {
		return gzip.ErrChecksum
	}
	if in.peek(24) != magic {
		return io.EOF
	}
	r.step = r.readHeader
	return nil
}
