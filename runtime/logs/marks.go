package logs

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"time"

	"tasklet/runtime"
)

// Output files have no times in them. Marks say how long they were at some
// moments: a file of the byte marksVersion and then a mark after another.
const (
	marksVersion = 1
	// Past mostMarks the older half is thinned, so that the recent stays precise.
	mostMarks = 8192
	// fileTimeLag is how far a file's time, which is that of a tick, can be behind.
	fileTimeLag = 20 * time.Millisecond
)

// Sizes are how much each stream has had.
type Sizes struct{ Stdout, Stderr int64 }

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
		info, err := os.Lstat(o.Sandbox + string(os.PathSeparator) + stream)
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
	marks, markBytes := []mark{{then.UnixMilli(), sizes}}, int64(binary.Size(mark{}))
	count := max(info.Size()-1, 0) / markBytes // a torn one is written over
	if count >= mostMarks {
		var kept []mark
		for i, m := range o.marks() {
			if i%2 == 0 || i >= mostMarks/2 {
				kept = append(kept, m)
			}
		}
		if err := file.Truncate(0); err != nil {
			return err
		}
		marks, count = append(kept, marks...), 0
	}
	text, at := []byte{marksVersion}, int64(0)
	if count > 0 {
		text, at = nil, 1+count*markBytes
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

// Since finds an offset before which all of a stream is older than then.
func (o Output) Since(stream string, then time.Time) (offset int64, err error) {
	parts, err := o.open(stream, 0)
	defer parts.close()
	for _, m := range o.marks() {
		if m.UnixMilli >= then.UnixMilli() {
			break
		}
		if offset = m.Stdout; stream == runtime.Stderr {
			offset = m.Stderr
		}
	}
	for _, p := range parts {
		if p.modified.Add(fileTimeLag).Before(then) {
			offset = max(offset, p.end)
		}
	}
	return min(offset, parts.end()), err
}
