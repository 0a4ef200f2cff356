package logs

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"tasklet/runtime"
)

// Piece is a stretch of one stream that was written at one time.
type Piece struct {
	Stream string
	Bytes  int
	Time   time.Time
}

// Pair writes both streams of a console to its log. Without a private folder it writes them to
// the sandbox and keeps no times, and then each stream may have a writer of its own.
type Pair struct {
	files map[string]*File
	// times is nil without a private folder.
	times   map[string]*stampWriter
	dropped atomic.Uint64
}

// NewPair opens nothing yet. claim is a File's Claim, for files in the sandbox.
func NewPair(config runtime.Console, open Opener, claim func(*os.File) error) *Pair {
	dir, private := Locate(config.Sandbox)
	p := &Pair{files: map[string]*File{}}
	if private {
		claim = nil
		p.times = map[string]*stampWriter{}
	}
	for _, stream := range streams {
		p.files[stream] = &File{Dir: dir, Stream: stream, Rotation: config.Rotation, OpenFile: open, Claim: claim}
		if private {
			p.times[stream] = newStampWriter(dir, stream)
		}
	}
	return p
}

// Append logs output as written now, and drops what it cannot write.
func (p *Pair) Append(stream string, output []byte) {
	left := len(output)
	if p.Announce([]Piece{{Stream: stream, Bytes: left, Time: time.Now()}}) == nil {
		moved, _ := p.Fill(stream, left, putBytes(output))
		left -= moved
	}
	p.Drop(stream, left)
}

// Announce notes the order and times of pieces, whose bytes must then go to Fill or Drop.
// After an error it is safe to repeat.
func (p *Pair) Announce(pieces []Piece) error {
	var latest int64
	for _, times := range p.times {
		if err := times.open(); err != nil {
			return err
		}
		latest = max(latest, times.last.unixNano)
	}
	ends := map[string]int64{}
	added := map[string][]stamp{}
	for _, piece := range pieces {
		if _, known := ends[piece.Stream]; !known {
			end, err := p.begin(piece.Stream)
			if err != nil {
				return err
			}
			ends[piece.Stream] = end
		}
		ends[piece.Stream] += int64(piece.Bytes)
		latest = max(latest+1, piece.Time.UnixNano()) // The order must hold even if the clock is set back.
		added[piece.Stream] = append(added[piece.Stream], stamp{unixNano: latest, end: ends[piece.Stream]})
	}
	for stream, times := range p.times {
		if err := times.open(); err != nil {
			return err
		}
		if err := times.add(added[stream]); err != nil {
			return err
		}
	}
	return nil
}

// begin readies a stream for more, and returns the offset at which that will begin.
func (p *Pair) begin(stream string) (int64, error) {
	file := p.files[stream]
	before := file.end()
	err := file.begin()
	if times := p.times[stream]; times != nil && err == nil && file.end() < before { // It was truncated from outside.
		times.cutAt(file.end())
	}
	return file.end(), err
}

// Fill has put append count bytes to a stream, and returns how many it has.
func (p *Pair) Fill(stream string, count int, put Put) (moved int, err error) {
	file := p.files[stream]
	moved, err = file.fill(count, put)
	if times := p.times[stream]; times != nil && file.rotated {
		file.rotated = false
		times.freeBefore(file.start - int64(file.keptFiles())*file.Rotation.FileBytes)
	}
	return moved, err
}

// Drop counts bytes that will never be written. A later line of the stream says how many.
func (p *Pair) Drop(stream string, count int) {
	file := p.files[stream]
	file.drop(count)
	p.dropped.Add(uint64(count))
	if times := p.times[stream]; times != nil && count > 0 && file.ensureOpen() == nil {
		times.cutAt(file.end())
	}
}

// Dropped counts bytes.
func (p *Pair) Dropped() uint64 { return p.dropped.Load() }

// Reopen is each File's Open.
func (p *Pair) Reopen() error {
	return errors.Join(p.files[runtime.Stdout].Open(), p.files[runtime.Stderr].Open())
}

// Close lets go of the files. The next write opens them again.
func (p *Pair) Close() {
	for _, file := range p.files {
		file.Close()
	}
	for _, times := range p.times {
		times.close()
	}
}
