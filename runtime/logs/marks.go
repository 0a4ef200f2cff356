package logs

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"time"

	"tasklet/runtime"
)

// Streams that are in the sandbox have no times. Marks say how long they were at
// some moments: a file of the byte marksVersion and then a mark after another.
const (
	marksVersion = 1
	// Past mostMarks the older half is thinned, so that the recent stays precise.
	maxMarks = 8192
	// fileTimeLag is how far a file's time of modification can be behind the clock. The kernel
	// takes it from a clock that moves only at each timer tick.
	fileTimeLag = 20 * time.Millisecond
)

// Sizes are how much each stream has had.
type Sizes struct{ Stdout, Stderr int64 }

// Of picks the size of runtime.Stdout or runtime.Stderr.
func (s Sizes) Of(stream string) int64 {
	if stream == runtime.Stderr {
		return s.Stderr
	}
	return s.Stdout
}

type mark struct {
	UnixMilli int64
	Sizes
}

// MarksSuffix follows the sandbox's path, to put the marks out of the task's reach.
const MarksSuffix = ".marks"

// Sizes takes a stream that cannot be read as empty.
func (o Output) Sizes() Sizes {
	size := func(stream string) int64 {
		if o.Rotated {
			end, _ := o.Tail(context.Background(), stream, 0)
			return end
		}
		info, err := os.Lstat(filepath.Join(o.dir(), stream))
		if err != nil {
			return 0
		}
		return info.Size()
	}
	return Sizes{size(runtime.Stdout), size(runtime.Stderr)}
}

// Mark notes that all within sizes had been written by then.
func (o Output) Mark(then time.Time, sizes Sizes) error {
	file, err := os.OpenFile(o.Sandbox+MarksSuffix, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	marks := []mark{{then.UnixMilli(), sizes}}
	markBytes := int64(binary.Size(mark{}))
	count := max(info.Size()-1, 0) / markBytes // a torn one is written over
	if count >= maxMarks {
		var kept []mark
		for i, m := range o.marks() {
			if i%2 == 0 || i >= maxMarks/2 {
				kept = append(kept, m)
			}
		}
		if err := file.Truncate(0); err != nil {
			return err
		}
		marks = append(kept, marks...)
		count = 0
	}
	text := []byte{marksVersion}
	at := int64(0)
	if count > 0 {
		text = nil
		at = 1 + count*markBytes
	}
	if text, err = binary.Append(text, binary.LittleEndian, marks); err == nil {
		_, err = file.WriteAt(text, at)
	}
	return err
}

func (o Output) marks() []mark {
	text, _ := os.ReadFile(o.Sandbox + MarksSuffix)
	text, known := bytes.CutPrefix(text, []byte{marksVersion})
	if !known {
		return nil
	}
	marks := make([]mark, len(text)/binary.Size(mark{}))
	_, _ = binary.Decode(text, binary.LittleEndian, marks)
	return marks
}

// marksAsStamps takes each piece to have been written when it was first seen.
func (o Output) marksAsStamps(stream string) stamps {
	text := []byte(timesHeader)
	var count int
	var end int64
	for _, m := range o.marks() {
		if m.Of(stream) > end {
			end = m.Of(stream)
			text = stamp{unixNano: time.UnixMilli(m.UnixMilli).UnixNano(), end: end}.appendTo(text)
			count++
		}
	}
	return stamps{text: bytes.NewReader(text), count: count}
}

// markedBefore finds an offset before which all of a stream is older than then.
func (o Output) markedBefore(stream string, then time.Time, files parts) (offset int64) {
	for _, m := range o.marks() {
		if m.UnixMilli >= then.UnixMilli() {
			break
		}
		offset = m.Of(stream)
	}
	for _, p := range files {
		if p.info.ModTime().Add(fileTimeLag).Before(then) {
			offset = max(offset, p.end)
		}
	}
	return offset
}
