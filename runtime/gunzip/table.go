package gunzip

import "math/bits"

// entry says what a code stands for, in one word so that decoding takes one load:
//
//	bits 0 to 5     how many bits to take: the code's, and the extra bits after it
//	bits 8 to 11    how many of those are the code's; for a subtable, how many index it
//	bits 12 to 15   the flags
//	bits 16 to 31   a literal, the least length or distance, or where a subtable begins
type entry uint32

const (
	isLiteral entry = 1 << (iota + 12)
	isSubtable
	isEndOfBlock
	isInvalid
)

func newEntry(value, extraBits int) entry { return entry(value<<16 | extraBits) }

func (e entry) totalBits() uint { return uint(e & 63) }
func (e entry) codeBits() uint  { return uint(e >> 8 & 15) }
func (e entry) value() int      { return int(e >> 16) }

// withExtra adds the extra bits that follow the code at the start of stream.
func (e entry) withExtra(stream uint64) int {
	return e.value() + int(stream&(1<<e.totalBits()-1)>>e.codeBits())
}

const (
	maxCodeBits = 15
	// A table is indexed by so many bits. A longer code leads from there to a subtable.
	literalRootBits  = 11
	distanceRootBits = 8
	lengthRootBits   = 7
	// tableEntries is a power of two that holds a root and the most subtables that it can have.
	tableEntries = 8192
)

// table decodes a Huffman code.
type table [tableEntries]entry

// The meaning of each symbol of the three alphabets (RFC 1951, sections 3.2.5 and 3.2.7).
var literalSymbols, distanceSymbols, lengthSymbols = alphabets()

func alphabets() (literals, distances, lengths []entry) {
	for literal := range 256 {
		literals = append(literals, newEntry(literal, 0)|isLiteral)
	}
	literals = append(literals, isEndOfBlock)
	for symbol, least := 0, 3; symbol < 28; symbol++ {
		extraBits := max(symbol/4-1, 0)
		literals = append(literals, newEntry(least, extraBits))
		least += 1 << extraBits
	}
	literals = append(literals, newEntry(258, 0), isInvalid, isInvalid)
	for symbol, least := 0, 1; symbol < 30; symbol++ {
		extraBits := max(symbol/2-1, 0)
		distances = append(distances, newEntry(least, extraBits))
		least += 1 << extraBits
	}
	distances = append(distances, isInvalid, isInvalid)
	for symbol := range 19 {
		lengths = append(lengths, newEntry(symbol, 0))
	}
	return literals, distances, lengths
}

// build takes the length of each symbol's code. It is false if those make no code.
func (t *table) build(codeLengths []uint8, symbols []entry, rootBits int) bool {
	var counts, nextCode [maxCodeBits + 1]int
	for _, length := range codeLengths {
		counts[length]++
	}
	var code, longest int
	for length := 1; length <= maxCodeBits; length++ {
		nextCode[length] = code << 1
		code = nextCode[length] + counts[length]
		if counts[length] > 0 {
			longest = length
		}
	}
	// As in zlib, only a code of no symbol or of one may leave some bits without a meaning.
	if isComplete := code == 1<<maxCodeBits; !isComplete && (longest > 1 || counts[1] > 1) {
		return false
	}
	rootSize := 1 << rootBits
	for i := range rootSize {
		t[i] = isInvalid
	}
	subtableBits := longest - rootBits
	free := rootSize
	for symbol, length := range codeLengths {
		if length == 0 {
			continue
		}
		// The stream has the first bit of a code lowest.
		reversed := int(bits.Reverse16(uint16(nextCode[length])) >> (16 - length))
		nextCode[length]++
		if int(length) <= rootBits {
			spread(t[:rootSize], reversed, int(length), symbols[symbol])
			continue
		}
		root := &t[reversed&(rootSize-1)]
		if *root&isSubtable == 0 {
			*root = newEntry(free, rootBits) | entry(subtableBits<<8) | isSubtable
			free += 1 << subtableBits
		}
		spread(t[root.value():][:1<<subtableBits], reversed>>rootBits, int(length)-rootBits, symbols[symbol])
	}
	return true
}

// spread puts a symbol at every index that begins with its code.
func spread(entries []entry, code, codeBits int, symbol entry) {
	symbol += entry(codeBits<<8 + codeBits)
	for i := code; i < len(entries); i += 1 << codeBits {
		entries[i] = symbol
	}
}

// inSubtable looks up the rest of a long code.
func (t *table) inSubtable(e entry, stream uint64) entry {
	return t[(e.value()+int(stream&(1<<e.codeBits()-1)))&(tableEntries-1)]
}
