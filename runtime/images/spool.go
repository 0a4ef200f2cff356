package images

import (
	"context"
	"encoding/binary"
	"io"
	"os"
	"sync"

	"tasklet/runtime/wait"
)

const (
	// A blob is downloaded in pieces, each with one request. One of up to twice minPieceBytes is one piece.
	minPieceBytes = 4 << 20
	maxPieces     = 64
	countBytes    = 8
	// copyBufferBytes is how much of a blob is written or read at a time.
	copyBufferBytes = 64 << 10
)

// spool is the file of a blob, which one goroutine reads from its start while others fill in its
// pieces. The blob usually passes through the page cache alone: the file is never synced, and is
// removed once the layer is unpacked.
//
// After the blob the file has, for each piece, how much of it is there. That lets a later pull go on.
// After a power loss those counts may be too high, which the blob's digest then shows.
type spool struct {
	file       *os.File
	size       int64
	pieceBytes int64

	mu     sync.Mutex
	pieces []piece
	// changed is closed and replaced at each change of pieces.
	changed chan struct{}
}

type piece struct {
	// The bytes from start up to next are there, and those up to end are not.
	start, next, end int64
	// isClaimed is true while a goroutine is downloading it.
	isClaimed bool
}

// wholeSpool is a file that has all of a blob.
func wholeSpool(file *os.File, size int64) *spool {
	return &spool{file: file, size: size, pieceBytes: size, pieces: []piece{{next: size, end: size}}}
}

// openSpool takes up what the file has of a blob of that size.
func openSpool(path string, size int64) (*spool, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	s := &spool{file: file, size: size, pieceBytes: max(size/maxPieces+1, minPieceBytes), changed: make(chan struct{})}
	if size <= 2*minPieceBytes {
		s.pieceBytes = size
	}
	for start := int64(0); start < size; start += s.pieceBytes {
		p := piece{start: start, next: start, end: start + min(s.pieceBytes, size-start)}
		var count [countBytes]byte
		if _, err := file.ReadAt(count[:], s.countOffset(len(s.pieces))); err == nil {
			p.next += int64(min(binary.LittleEndian.Uint64(count[:]), uint64(p.end-p.start)))
		}
		s.pieces = append(s.pieces, p)
	}
	return s, nil
}

func (s *spool) countOffset(piece int) int64 { return s.size + int64(piece)*countBytes }

// present counts the bytes that are there.
func (s *spool) present() (total int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pieces {
		total += p.next - p.start
	}
	return total
}

// notify needs s.mu.
func (s *spool) notify() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// await returns once holds does, which it calls under s.mu.
func (s *spool) await(ctx context.Context, holds func() bool) error {
	for ctx.Err() == nil {
		s.mu.Lock()
		held := holds()
		changed := s.changed
		s.mu.Unlock()
		if held {
			return nil
		}
		_ = wait.Closed(ctx, changed)
	}
	return ctx.Err()
}

// isWhole needs s.mu.
func (s *spool) isWhole() bool {
	for _, p := range s.pieces {
		if p.next < p.end {
			return false
		}
	}
	return true
}

func (s *spool) awaitWhole(ctx context.Context) error { return s.await(ctx, s.isWhole) }

// firstWanted is the first piece that is neither there nor claimed, or nil. It needs s.mu.
func (s *spool) firstWanted() *piece {
	for i := range s.pieces {
		if p := &s.pieces[i]; p.next < p.end && !p.isClaimed {
			return p
		}
	}
	return nil
}

// awaitWork returns when there is a piece to claim, or the blob is whole.
func (s *spool) awaitWork(ctx context.Context) error {
	return s.await(ctx, func() bool { return s.firstWanted() != nil || s.isWhole() })
}

// claim takes the first piece that is wanted, which is the one that the reader needs soonest.
func (s *spool) claim() (claimed *piece, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if claimed = s.firstWanted(); claimed == nil {
		return nil, nil
	}
	claimed.isClaimed = true
	return claimed, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		claimed.isClaimed = false
		s.notify()
	}
}

// missing is the part of a piece that is not there.
func (s *spool) missing(p *piece) (from, to int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.next, p.end
}

// store takes any part of the blob. A registry that ignores ranges sends pieces that are there
// already, or that others have claimed.
func (s *spool) store(data []byte, offset int64) error {
	if _, err := s.file.WriteAt(data, offset); err != nil {
		return err
	}
	end := offset + int64(len(data))
	for i := int(offset / s.pieceBytes); int64(i)*s.pieceBytes < end; i++ {
		count := binary.LittleEndian.AppendUint64(nil, uint64(s.advance(&s.pieces[i], offset, end)))
		if _, err := s.file.WriteAt(count, s.countOffset(i)); err != nil {
			return err
		}
	}
	return nil
}

// advance notes that the bytes between two offsets are there, and returns how much of the piece is.
func (s *spool) advance(p *piece, from, to int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if from <= p.next && to > p.next {
		p.next = min(to, p.end)
		s.notify()
	}
	return p.next - p.start
}

// reader waits for each byte of the blob in turn.
func (s *spool) reader(ctx context.Context) io.Reader { return &spoolReader{spool: s, ctx: ctx} }

type spoolReader struct {
	*spool
	ctx    context.Context
	offset int64
}

func (r *spoolReader) Read(p []byte) (int, error) {
	if r.offset == r.size {
		return 0, io.EOF
	}
	var ready int64
	if err := r.await(r.ctx, func() bool {
		ready = r.pieces[r.offset/r.pieceBytes].next - r.offset
		return ready > 0
	}); err != nil {
		return 0, err
	}
	n, err := r.file.ReadAt(p[:min(int64(len(p)), ready)], r.offset)
	r.offset += int64(n)
	return n, err
}
