package gunzip

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// The lengths of the fixed codes, and the order in which a block gives the code of its code lengths.
var (
	fixedLiterals  = slices.Concat(bytes.Repeat([]byte{8}, 144), bytes.Repeat([]byte{9}, 112), bytes.Repeat([]byte{7}, 24), bytes.Repeat([]byte{8}, 8))
	fixedDistances = bytes.Repeat([]byte{5}, 32)
	lengthOrder    = [...]uint8{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}
)

func (r *Reader) readBlockHeader() error {
	const stored, fixedCodes, ownCodes = 0, 1, 2
	in := &r.input
	r.isLastBlock = in.take(1) == 1
	switch in.take(2) {
	case stored:
		in.align()
		r.storedBytes = int(in.take(16))
		if complement := int(in.take(16)); complement != r.storedBytes^0xffff {
			return errCorrupt
		}
		r.step = r.copyStored
		return nil
	case fixedCodes:
		if r.hasFixedCodes {
			r.step = r.decodeBlock
			return nil
		}
		r.hasFixedCodes = true
		return r.useCodes(fixedLiterals, fixedDistances)
	case ownCodes:
		r.hasFixedCodes = false
		return r.readCodes()
	}
	return errCorrupt
}

func (r *Reader) copyStored() error {
	part := r.input.takeBytes(min(r.storedBytes, outputBytes-r.written))
	r.written += copy(r.output[r.written:], part)
	if r.storedBytes -= len(part); r.storedBytes == 0 {
		r.endBlock()
	}
	return nil
}

// readCodes reads the lengths of a block's codes, which are compressed with a code of their own.
func (r *Reader) readCodes() error {
	const repeatLast, fewZeros, manyZeros = 16, 17, 18
	in := &r.input
	literals := 257 + int(in.take(5))
	total := literals + 1 + int(in.take(5))
	var lengthsOfLengths [len(lengthOrder)]uint8
	for _, symbol := range lengthOrder[:4+in.take(4)] {
		lengthsOfLengths[symbol] = uint8(in.take(3))
	}
	code := &r.distances // That table is free until useCodes.
	if !code.build(lengthsOfLengths[:], lengthSymbols, lengthRootBits) {
		return errCorrupt
	}
	lengths := make([]uint8, 0, 512)
	for len(lengths) < total {
		e := code[in.peek(lengthRootBits)]
		in.take(e.totalBits())
		var length uint8
		times := uint32(1)
		switch symbol := e.value(); {
		case e&isInvalid != 0, symbol == repeatLast && len(lengths) == 0:
			return errCorrupt
		case symbol == repeatLast:
			length = lengths[len(lengths)-1]
			times = 3 + in.take(2)
		case symbol == fewZeros:
			times = 3 + in.take(3)
		case symbol == manyZeros:
			times = 11 + in.take(7)
		default:
			length = uint8(symbol)
		}
		for range times {
			lengths = append(lengths, length)
		}
	}
	if len(lengths) > total {
		return errCorrupt
	}
	return r.useCodes(lengths[:literals], lengths[literals:])
}

func (r *Reader) useCodes(literals, distances []uint8) error {
	if !r.literals.build(literals, literalSymbols, literalRootBits) || !r.distances.build(distances, distanceSymbols, distanceRootBits) {
		return errCorrupt
	}
	r.step = r.decodeBlock
	return nil
}

func (r *Reader) decodeBlock() error {
	r.input.replenish()
	switch last := r.decodeSymbols(); {
	case last&isInvalid != 0:
		return errCorrupt
	case last&isEndOfBlock != 0:
		r.endBlock()
	}
	return nil
}

// decodeSymbols goes on until the input needs replenishing, the output is full, or it meets the end
// of the block or a fault, whose entry it returns. Nearly all the time is spent here. So it calls
// nothing, keeps its state in local variables, and masks each index to spare the checks of bounds.
func (r *Reader) decodeSymbols() (last entry) {
	const (
		inMask       = inputBytes - 1
		outMask      = outputBytes - 1
		literalMask  = 1<<literalRootBits - 1
		distanceMask = 1<<distanceRootBits - 1
	)
	bits := r.input.bits
	count := r.input.count
	next := r.input.next
	written := r.written
	for next < r.input.limit && written < outputBytes-outputMargin {
		// This leaves at least 56 bits, and a match takes at most 48.
		bits |= binary.LittleEndian.Uint64(r.input.buffer[next&inMask:][:8]) << (count & 63)
		next += int(63-count) >> 3
		count |= 56

		e := r.literals[bits&literalMask]
		if e&isLiteral != 0 {
			for e&isLiteral != 0 && count >= 2*literalRootBits {
				bits >>= e.totalBits()
				count -= e.totalBits()
				r.output[written&outMask] = byte(e.value())
				written++
				e = r.literals[bits&literalMask]
			}
			bits |= binary.LittleEndian.Uint64(r.input.buffer[next&inMask:][:8]) << (count & 63)
			next += int(63-count) >> 3
			count |= 56
		}
		if e&(isLiteral|isSubtable|isEndOfBlock|isInvalid) != 0 {
			if e&isSubtable != 0 {
				bits >>= literalRootBits
				count -= literalRootBits
				e = r.literals.inSubtable(e, bits)
			}
			if e&(isLiteral|isEndOfBlock|isInvalid) != 0 {
				bits >>= e.totalBits()
				count -= e.totalBits()
				if e&isLiteral == 0 {
					last = e
					break
				}
				r.output[written&outMask] = byte(e.value())
				written++
				continue
			}
		}
		end := written + e.withExtra(bits)
		bits >>= e.totalBits()
		count -= e.totalBits()

		e = r.distances[bits&distanceMask]
		if e&isSubtable != 0 {
			bits >>= distanceRootBits
			count -= distanceRootBits
			e = r.distances.inSubtable(e, bits)
		}
		distance := e.withExtra(bits)
		bits >>= e.totalBits()
		count -= e.totalBits()
		if e&isInvalid != 0 || distance > written {
			last = isInvalid
			break
		}

		// A copy may run past the match's end, into what is written next anyway.
		switch {
		case distance >= 16:
			for ; written < end; written += 16 {
				word := [16]byte(r.output[(written-distance)&outMask:][:16])
				*(*[16]byte)(r.output[written&outMask:][:16]) = word
			}
		case distance == 1:
			word := uint64(r.output[(written-1)&outMask]) * 0x01_01_01_01_01_01_01_01
			for ; written < end; written += 8 {
				binary.LittleEndian.PutUint64(r.output[written&outMask:][:8], word)
			}
		default:
			// Only the first distance bytes of each word are right yet, so it moves on by no more.
			for step := min(distance, 8); written < end; written += step {
				word := binary.LittleEndian.Uint64(r.output[(written-distance)&outMask:][:8])
				binary.LittleEndian.PutUint64(r.output[written&outMask:][:8], word)
			}
		}
		written = end
	}
	r.input.bits = bits
	r.input.count = count
	r.input.next = next
	r.written = written
	return last
}
