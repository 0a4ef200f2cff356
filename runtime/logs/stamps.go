package logs

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"sort"
)

// A stream's times file has timesHeader, and then a stamp for each piece of the stream: its time
// in nanoseconds since 1970 and the offset at which it ends, as little-endian 64-bit numbers.
// No two pieces of a task have the same time, so the times also give the order of the two streams.
//
// Stamps are written ahead of their bytes. If the writer dies in between, those bytes are still in
// the task's pipe and are the next to be logged, so the stamps hold for its successor.
const (
	timesHeader = "tasklet times 1\n"
	stampBytes  = 16
)

// TimesFile is the name of a stream's times, in the log's folder.
func TimesFile(stream string) string { return stream + ".times" }

type stamp struct{ unixNano, end int64 }

func (s stamp) appendTo(text []byte) []byte {
	text = binary.LittleEndian.AppendUint64(text, uint64(s.unixNano))
	return binary.LittleEndian.AppendUint64(text, uint64(s.end))
}

func decodeStamp(text [stampBytes]byte) stamp {
	return stamp{unixNano: int64(binary.LittleEndian.Uint64(text[:])), end: int64(binary.LittleEndian.Uint64(text[8:]))}
}

// stamps is the content of a times file. Both numbers rise from each stamp to the next.
// Those of output that rotation has dropped may read as zeros.
type stamps struct {
	text  io.ReaderAt
	count int
}

// stampsIn leaves out a torn stamp at the end. It finds none in a file of another format.
func stampsIn(file *os.File) stamps {
	info, err := file.Stat()
	header := make([]byte, len(timesHeader))
	if _, readErr := file.ReadAt(header, 0); err != nil || readErr != nil || string(header) != timesHeader {
		return stamps{text: file}
	}
	return stamps{text: file, count: (int(info.Size()) - len(timesHeader)) / stampBytes}
}

func stampOffset(index int) int64 { return int64(len(timesHeader) + index*stampBytes) }

// at gives zeros for a stamp that is not there.
func (s stamps) at(index int) stamp {
	var text [stampBytes]byte
	if index >= 0 && index < s.count {
		_, _ = s.text.ReadAt(text[:], stampOffset(index))
	}
	return decodeStamp(text)
}

// covering finds the first piece that ends past an offset.
func (s stamps) covering(offset int64) (index int) {
	return sort.Search(s.count, func(i int) bool { return s.at(i).end > offset })
}

// endBefore is where the last piece that is older than a time ends.
func (s stamps) endBefore(unixNano int64) int64 {
	first := sort.Search(s.count, func(i int) bool { return s.at(i).unixNano >= unixNano })
	return s.at(first - 1).end
}

// stampReader goes through stamps in order.
type stampReader struct {
	rest *bufio.Reader
	head stamp
}

func (s stamps) from(offset int64) *stampReader {
	index := s.covering(offset)
	return &stampReader{rest: bufio.NewReader(io.NewSectionReader(s.text, stampOffset(index), int64(s.count-index)*stampBytes))}
}

// covering moves on to the first piece that ends past an offset, if there is one.
func (r *stampReader) covering(offset int64) (piece stamp, found bool) {
	for r.head.end <= offset {
		var text [stampBytes]byte
		if _, err := io.ReadFull(r.rest, text[:]); err != nil {
			return stamp{}, false
		}
		r.head = decodeStamp(text)
	}
	return r.head, true
}

// stampWriter appends to one stream's times.
type stampWriter struct {
	path string
	// The rest is known only while file is open.
	file *os.File
	stamps
	last stamp
}

func newStampWriter(dir, stream string) *stampWriter {
	return &stampWriter{path: filepath.Join(dir, TimesFile(stream))}
}

func (w *stampWriter) open() (err error) {
	if w.file != nil {
		return nil
	}
	if w.file, err = os.OpenFile(w.path, os.O_RDWR|os.O_CREATE, 0o640); err != nil {
		return err
	}
	w.stamps = stampsIn(w.file)
	w.last = w.at(w.count - 1)
	return nil
}

func (w *stampWriter) close() {
	if w.file != nil {
		_ = w.file.Close()
		w.file = nil
	}
}

// add leaves out the stamps of bytes that have one already.
func (w *stampWriter) add(more []stamp) error {
	for len(more) > 0 && more[0].end <= w.last.end {
		more = more[1:]
	}
	if len(more) == 0 {
		return nil
	}
	var text []byte
	offset := stampOffset(w.count)
	if w.count == 0 {
		text = []byte(timesHeader)
		offset = 0
	}
	for _, s := range more {
		text = s.appendTo(text)
	}
	if _, err := w.file.WriteAt(text, offset); err != nil {
		w.close() // Some may have been written, which the next open finds.
		return err
	}
	w.count += len(more)
	w.last = more[len(more)-1]
	return nil
}

// cutAt takes back the stamps of bytes past an offset, which will never come.
func (w *stampWriter) cutAt(offset int64) {
	if w.open() != nil || w.last.end <= offset {
		return
	}
	defer w.close()
	kept := w.covering(offset)
	if w.at(kept-1).end < offset { // A part of this piece did come.
		shortened := stamp{unixNano: w.at(kept).unixNano, end: offset}
		_, _ = w.file.WriteAt(shortened.appendTo(nil), stampOffset(kept))
		kept++
	}
	_ = w.file.Truncate(stampOffset(kept))
}

// CutTimes follows the truncation of a stream, in the log's folder, to a size.
func CutTimes(dir, stream string, size int64) {
	w := newStampWriter(dir, stream)
	defer w.close()
	w.cutAt(size)
}

// freeBefore gives the disk back the stamps of bytes that rotation has dropped. The last of
// them stays, since it says where the next piece begins.
func (w *stampWriter) freeBefore(offset int64) {
	if w.open() != nil {
		return
	}
	if dead := w.covering(offset) - 1; dead > 0 {
		punchHole(w.file, stampOffset(0), int64(dead)*stampBytes)
	}
}
