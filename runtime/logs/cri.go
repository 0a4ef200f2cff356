package logs

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"time"

	"tasklet/runtime"
)

// maxLineBytes is the most content that one line of a CRI log has.
const maxLineBytes = 16 << 10

// Flushable is how many bytes of output can be logged now. The rest begins a line, and should wait
// for its end.
func Flushable(output []byte) int {
	if whole := bytes.LastIndexByte(output, '\n') + 1; len(output)-whole < maxLineBytes {
		return whole
	}
	return len(output)
}

const droppedNotice = "tasklet: %d bytes of output were dropped: the log could not be written\n"

// criTime has all nine digits, so that lines sort as text.
const criTime = "2006-01-02T15:04:05.000000000Z07:00"

// CRIFile writes a log in the format that the kubelet reads: on each line the
// time, the stream, F or P for a full or a partial line, and the content.
type CRIFile struct {
	path    string
	file    *os.File
	dropped int
	// everDropped includes the bytes that the log has owned up to.
	everDropped uint64
	// torn is true if the file ends in the middle of a line.
	torn bool
}

// NewCRIFile opens nothing yet. With an empty path it writes nothing.
func NewCRIFile(path string) *CRIFile { return &CRIFile{path: path} }

// Reopen goes on in whatever file has the path now. On failure it keeps the old one.
func (f *CRIFile) Reopen() error {
	if f.path == "" {
		return nil
	}
	file, err := os.OpenFile(f.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return err
	}
	f.Close()
	f.file = file
	f.torn = false
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		var last [1]byte
		_, _ = file.ReadAt(last[:], info.Size()-1)
		f.torn = last[0] != '\n'
	}
	return nil
}

// Close lets go of the file. The next Write opens it again.
func (f *CRIFile) Close() {
	if f.file != nil {
		_ = f.file.Close()
		f.file = nil
	}
}

// Write appends output of runtime.Stdout or runtime.Stderr, and drops what it cannot
// write. It builds the lines in scratch, which it returns.
func (f *CRIFile) Write(scratch []byte, now time.Time, stream string, output []byte) []byte {
	if f.path == "" {
		return scratch
	}
	lines := AppendCRI(scratch[:0], now, stream, output)
	written := 0
	if _, err := f.Begin(now); err == nil {
		written, _ = f.Append(lines)
	}
	f.Drop(len(output) - ContentBytes(lines[:written]))
	return lines
}

// Begin readies the file for more lines, and describes it as it is then. It ends a
// torn line, and owns up to what has been dropped since the last write.
func (f *CRIFile) Begin(now time.Time) (fs.FileInfo, error) {
	if f.file == nil {
		if err := f.Reopen(); err != nil {
			return nil, err
		}
	}
	var lines []byte
	if f.torn {
		lines = []byte{'\n'}
	}
	if f.dropped > 0 {
		lines = AppendCRI(lines, now, runtime.Stderr, fmt.Appendf(nil, droppedNotice, f.dropped))
	}
	if len(lines) > 0 {
		if _, err := f.Append(lines); err != nil {
			return nil, err
		}
		f.dropped = 0
	}
	return f.file.Stat()
}

// Append writes what AppendCRI has made, after Begin.
func (f *CRIFile) Append(lines []byte) (int, error) {
	n, err := f.file.Write(lines)
	if n > 0 {
		f.torn = lines[n-1] != '\n'
	}
	return n, err
}

// Drop counts bytes of output that will never be written.
func (f *CRIFile) Drop(bytes int) {
	f.dropped += bytes
	f.everDropped += uint64(bytes)
}

// Dropped counts bytes.
func (f *CRIFile) Dropped() uint64 { return f.everDropped }

// AppendCRI appends output to lines in the format of a CRI log.
func AppendCRI(lines []byte, written time.Time, stream string, output []byte) []byte {
	prefix := written.UTC().Format(criTime) + " " + stream
	for line := range bytes.Lines(output) {
		content, full := bytes.CutSuffix(line, []byte{'\n'})
		for more := true; more; {
			part := content[:min(len(content), maxLineBytes)]
			content = content[len(part):]
			tag := " P "
			more = len(content) > 0
			if full && !more {
				tag = " F "
			}
			lines = append(lines, prefix...)
			lines = append(lines, tag...)
			lines = append(lines, part...)
			lines = append(lines, '\n')
		}
	}
	return lines
}

// ContentBytes is how much output the whole lines among lines hold.
func ContentBytes(lines []byte) (total int) {
	for text := range bytes.Lines(lines) {
		if line, ok := parseCRILine(text); ok {
			total += len(line.content)
		}
	}
	return total
}

// criLine is one line of a CRI log.
type criLine struct {
	// time is left as text, since a run of lines has the same.
	time   []byte
	stream string
	// content ends in a newline if the line is full.
	content []byte
}

// parseCRILine takes a line with its newline, and refuses one that is torn or damaged.
func parseCRILine(text []byte) (line criLine, ok bool) {
	const tagBytes = len("stdout F ")
	written, rest, _ := bytes.Cut(text, []byte{' '})
	if len(rest) <= tagBytes || rest[len(rest)-1] != '\n' {
		return line, false
	}
	content := rest[tagBytes:]
	partial := content[:len(content)-1]
	switch string(rest[:tagBytes]) {
	case "stdout F ":
		return criLine{written, runtime.Stdout, content}, true
	case "stdout P ":
		return criLine{written, runtime.Stdout, partial}, true
	case "stderr F ":
		return criLine{written, runtime.Stderr, content}, true
	case "stderr P ":
		return criLine{written, runtime.Stderr, partial}, true
	default:
		return line, false
	}
}
