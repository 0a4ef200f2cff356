//go:build linux

package session

import (
	"fmt"
	"sort"

	"tasklet/runtime"
)

// pipeBytes is what a pipe holds by default.
const pipeBytes = 64 << 10

// inputBuffer has the input that has come and is not yet with the process.
type inputBuffer struct {
	// delivered is the offset of waiting.
	delivered uint64
	waiting   []byte
	closed    bool
}

// add skips what it has had before, since a client sends again all that was not acknowledged.
func (b *inputBuffer) add(offset uint64, data []byte) error {
	received := b.delivered + uint64(len(b.waiting))
	if offset > received {
		return fmt.Errorf("input came for offset %d, but only %d bytes came before; send again from the last acknowledgement", offset, received)
	}
	fresh := data[min(received-offset, uint64(len(data))):]
	switch {
	case len(fresh) > 0 && b.closed:
		return fmt.Errorf("input came after its end at offset %d", received)
	case len(b.waiting)+len(fresh) > runtime.SessionWindow:
		return fmt.Errorf("more than %d bytes of input came ahead of the last acknowledgement; wait for the next", runtime.SessionWindow)
	}
	b.waiting = append(b.waiting, fresh...)
	return nil
}

func (b *inputBuffer) advance(count int) {
	b.delivered += uint64(count)
	b.waiting = b.waiting[count:]
}

// outputBuffer has the output that the client has not acknowledged, in the order that it was read.
type outputBuffer struct {
	pieces []runtime.SessionMessage
	// The pieces have the bytes from acknowledged to end. The first may begin earlier.
	acknowledged, end uint64
}

func endOf(piece runtime.SessionMessage) uint64 { return piece.Offset + uint64(len(piece.Data)) }

// full counts each piece's own memory too, or output in single bytes would take many times the window.
func (b *outputBuffer) full() bool {
	const pieceBytes = 64
	return b.end-b.acknowledged+pieceBytes*uint64(len(b.pieces)) >= runtime.SessionWindow
}

func (b *outputBuffer) add(kind runtime.SessionMessageKind, data []byte) {
	b.pieces = append(b.pieces, runtime.SessionMessage{Kind: kind, Offset: b.end, Data: data})
	b.end += uint64(len(data))
}

// index finds the first piece that ends after offset.
func (b *outputBuffer) index(offset uint64) int {
	return sort.Search(len(b.pieces), func(i int) bool { return endOf(b.pieces[i]) > offset })
}

// at returns the output from offset to the end of its piece.
func (b *outputBuffer) at(offset uint64) (piece runtime.SessionMessage, found bool) {
	i := b.index(offset)
	if i == len(b.pieces) {
		return piece, false
	}
	piece = b.pieces[i]
	if offset > piece.Offset {
		piece.Data = piece.Data[offset-piece.Offset:]
		piece.Offset = offset
	}
	return piece, true
}

func (b *outputBuffer) acknowledge(offset uint64) error {
	if offset > b.end {
		return fmt.Errorf("the output has no offset %d; it has %d bytes so far", offset, b.end)
	}
	done := b.index(offset)
	clear(b.pieces[:done])
	b.pieces = b.pieces[done:]
	b.acknowledged = max(b.acknowledged, offset)
	return nil
}

// resumeAt is for a client that has all the output before offset, and none after.
func (b *outputBuffer) resumeAt(offset uint64) error {
	if offset < b.acknowledged {
		return fmt.Errorf("the output before offset %d has been acknowledged and is gone; join from there", b.acknowledged)
	}
	return b.acknowledge(offset)
}
