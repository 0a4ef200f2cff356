package logs

import (
	"bytes"
	"context"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"
)

const (
	// A quiet task is polled less and less often.
	minPoll = 2 * time.Millisecond
	maxPoll = 200 * time.Millisecond
	// overlapBytes is how much of what it has emitted a follower reads again. A file
	// that was truncated may have grown back, and then only its content tells.
	overlapBytes = 256
	// arrivalTimeout is how long later output is held back for a piece that has a stamp and no bytes yet.
	arrivalTimeout = 2 * time.Second
)

// Follow emits the output from the cursors on, in the order in which it was written, and each gap that it finds. It
// returns when ended is closed and all that was written until then has been
// emitted. Each value from expect says that output is likely soon.
func (o Output) Follow(ctx context.Context, cursors []Cursor, ended, expect <-chan struct{}, emit Emit) error {
	var followers []*follower
	for _, cursor := range cursors {
		f := &follower{output: o, at: cursor, emit: emit}
		followers = append(followers, f)
		if cursor.Offset == 0 && o.hasShrunk(cursor.File) {
			if err := f.report(Gap{Cause: Truncated}); err != nil {
				return err
			}
		}
	}
	for pause := minPoll; ; pause = min(2*pause, maxPoll) {
		// Whether the task has ended is read before the files are. Read after them, it could hide
		// output that was written between the last poll and the end.
		last := isClosed(ended)
		progressed, err := poll(followers, last)
		if err != nil {
			return err
		} else if progressed {
			pause = minPoll
		}
		if last {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ended:
		case <-expect:
			pause = minPoll / 2
		case <-time.After(pause):
		}
	}
}

func isClosed(ended <-chan struct{}) bool {
	select {
	case <-ended:
		return true
	default:
		return false
	}
}

// follower reads one stream.
type follower struct {
	output Output
	at     Cursor
	emit   Emit
	// overlap is the last that was emitted, which ends at the cursor.
	overlap []byte
	// file is the one that the last poll found, unless the stream is rotated.
	file         fs.FileInfo
	knowsOfDrops bool

	// The rest lasts for one pass.
	files parts
	times *stampReader
	// truncated ends the stream's part in the pass, with the cursor at the start of the file.
	truncated bool
}

func (f *follower) report(gap Gap) error { return f.emit(Chunk{Cursor: f.at, Gap: gap}) }

// jump goes on at another offset, and says why.
func (f *follower) jump(offset int64, gap Gap) error {
	f.at.Offset = offset
	f.overlap = nil
	return f.report(gap)
}

// poll emits up to the streams' ends as they are now, so a fast writer cannot hold it.
func poll(followers []*follower, last bool) (progressed bool, err error) {
	var before []Cursor
	for _, f := range followers {
		before = append(before, f.at)
	}
	err = pass(followers, last)
	// This may be the last poll, and the new content of a truncated file is still to come.
	if err == nil && slices.ContainsFunc(followers, func(f *follower) bool { return f.truncated }) {
		err = pass(followers, last)
	}
	for i, f := range followers {
		progressed = progressed || f.at != before[i]
		if err == nil && !f.knowsOfDrops && f.output.hasDropped(f.at.File) {
			f.knowsOfDrops = true
			err = f.report(Gap{Cause: Dropped})
		}
	}
	return progressed, err
}

// pass opens the files, and emits their pieces by time.
//
// The sizes of all streams are taken before any stamps are read. The writer does the
// opposite, so for each byte that is found, the stamps of all earlier ones are found too.
func pass(followers []*follower, last bool) error {
	defer func() {
		for _, f := range followers {
			f.files.close()
			f.files = nil
		}
	}()
	for _, f := range followers {
		if err := f.openFiles(); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(followers, (*follower).hasMore) {
		return nil
	}
	for _, f := range followers {
		all, done := f.output.openStamps(f.at.File)
		defer done()
		f.times = all.from(f.at.Offset)
	}
	for {
		f, piece, rival := earliest(followers, last)
		if f == nil || !f.hasMore() {
			return nil
		}
		end := piece.end
		for !f.output.EachTime && end < f.files.end() {
			next := f.pieceAt(end)
			if next.unixNano > rival {
				break
			}
			end = next.end
		}
		var written time.Time
		if f.output.EachTime {
			written = time.Unix(0, piece.unixNano)
		}
		if err := f.copyUpTo(end, written); err != nil {
			return err
		}
	}
}

// earliest finds the stream whose next piece is the oldest, and the time of the other stream's.
// Until the last pass, that can be a piece whose bytes are about to come.
func earliest(followers []*follower, last bool) (first *follower, piece stamp, rival int64) {
	rival = math.MaxInt64
	for _, f := range followers {
		next := f.pieceAt(f.at.Offset)
		isComing := !last && !f.truncated && time.Since(time.Unix(0, next.unixNano)) < arrivalTimeout
		switch {
		case next.end <= f.at.Offset, !f.hasMore() && !isComing:
		case first == nil:
			first, piece = f, next
		case next.unixNano < piece.unixNano:
			rival = piece.unixNano
			first, piece = f, next
		default:
			rival = next.unixNano
		}
	}
	return first, piece, rival
}

// pieceAt takes what has no stamp as one piece, with the time of the file. Its offsets must not fall.
func (f *follower) pieceAt(offset int64) stamp {
	if piece, found := f.times.covering(offset); found || len(f.files) == 0 {
		return piece
	}
	return stamp{unixNano: unixNano(f.files[len(f.files)-1].info.ModTime()), end: f.files.end()}
}

func (f *follower) hasMore() bool { return !f.truncated && f.at.Offset < f.files.end() }

// openFiles begins a pass, and reports what has happened to the files since the last.
func (f *follower) openFiles() (err error) {
	f.truncated = false
	if f.files, err = f.output.open(f.at.File, f.at.Offset); err != nil {
		return err
	}
	if err := f.noticeRemoval(f.files); err != nil {
		return err
	}
	if len(f.files) > 0 && f.files.end() < f.at.Offset {
		f.truncated = true
		return f.jump(f.files.currentStart(), Gap{Cause: Truncated})
	}
	return f.copyUpTo(f.at.Offset, time.Time{})
}

// copyUpTo emits the stream from the cursor to end, or as much of that as the files have.
func (f *follower) copyUpTo(end int64, written time.Time) (err error) {
	for _, p := range f.files {
		if p.end < f.at.Offset {
			continue
		}
		if f.truncated, err = f.copy(p, end, written); f.truncated || err != nil || f.at.Offset < p.end {
			return err
		}
	}
	return nil
}

// noticeRemoval is for a stream that has one file all its life. The task goes on
// writing to the one that was removed, whatever takes its name.
func (f *follower) noticeRemoval(now parts) error {
	if f.output.Rotated {
		return nil
	}
	before := f.file
	f.file = nil
	if len(now) > 0 {
		f.file = now[0].info
	}
	if before == nil || f.file != nil && os.SameFile(before, f.file) {
		return nil
	}
	return f.jump(0, Gap{Cause: Removed})
}

// copy emits what one file has from the cursor to end. Each read begins with the overlap, and if that has
// changed, the file was truncated and has grown back.
func (f *follower) copy(p part, end int64, written time.Time) (truncated bool, err error) {
	if missed := p.start - f.at.Offset; missed > 0 {
		if err := f.jump(p.start, Gap{Cause: Rotated, Bytes: missed}); err != nil {
			return false, err
		}
	}
	if f.at.Offset == p.start {
		f.overlap = nil // it is in the file before
	}
	end = max(min(end, p.end), f.at.Offset)
	for {
		known := int64(len(f.overlap))
		count := known + min(end-f.at.Offset, chunkBytes)
		data, err := p.read(f.at.Offset-known, count)
		if err != nil {
			return false, err
		}
		fresh, same := bytes.CutPrefix(data, f.overlap)
		if !same || int64(len(data)) < count {
			return true, f.jump(p.start, Gap{Cause: Truncated})
		}
		if len(fresh) == 0 {
			return false, nil
		}
		f.overlap = bytes.Clone(data[max(len(data)-overlapBytes, 0):])
		if err := f.emit(Chunk{Cursor: f.at, Data: fresh, Time: written}); err != nil {
			return false, err
		}
		f.at.Offset += int64(len(fresh))
		if f.at.Offset == end {
			return false, nil
		}
	}
}
