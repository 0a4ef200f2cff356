package logs

import (
	"bytes"
	"fmt"
	"os"
	"time"
)

// maxLineBytes is the most content that one line of a CRI log has.
const maxLineBytes = 16 << 10

// Ripe is how much of output to log now. The rest begins a line, and should wait for its end.
func Ripe(output []byte) int {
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
// Output that cannot be written is dropped and counted, so that it never holds
// up a container.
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
	f.file, f.torn = file, false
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
		_, f.file = f.file.Close(), nil
	}
}

// Write appends output of runtime.Stdout or runtime.Stderr, with one call of
// the OS. It builds the lines in scratch, which it returns.
func (f *CRIFile) Write(scratch []byte, now time.Time, stream string, output []byte) []byte {
	if f.path == "" {
		return scratch
	}
	if f.file == nil && f.Reopen() != nil {
		f.drop(len(output))
		return scratch
	}
	lines, stamp := scratch[:0], now.UTC().Format(criTime)
	if f.torn {
		lines = append(lines, '\n')
	}
	if f.dropped > 0 {
		lines = appendLines(lines, stamp+" stderr", fmt.Appendf(nil, droppedNotice, f.dropped))
	}
	start := len(lines)
	lines = appendLines(lines, stamp+" "+stream, output)
	n, err := f.file.Write(lines)
	if n > 0 {
		f.torn = lines[n-1] != '\n'
	}
	if n >= start {
		f.dropped = 0
	}
	if err != nil {
		f.drop(len(output) - contentBytes(lines[start:max(n, start)], len(stamp+" "+stream+" ")))
	}
	return lines
}

func (f *CRIFile) drop(bytes int) {
	f.dropped, f.everDropped = f.dropped+bytes, f.everDropped+uint64(bytes)
}

// Dropped counts bytes.
func (f *CRIFile) Dropped() uint64 { return f.everDropped }

func appendLines(lines []byte, prefix string, output []byte) []byte {
	for line := range bytes.Lines(output) {
		content, full := bytes.CutSuffix(line, []byte{'\n'})
		for more := true; more; {
			part := content[:min(len(content), maxLineBytes)]
			content = content[len(part):]
			tag := " P "
			if more = len(content) > 0; full && !more {
				tag = " F "
			}
			lines = append(append(append(append(lines, prefix...), tag...), part...), '\n')
		}
	}
	return lines
}

// contentBytes is how much output the whole lines among lines hold.
func contentBytes(lines []byte, tagAt int) (total int) {
	for line := range bytes.Lines(lines[:bytes.LastIndexByte(lines, '\n')+1]) {
		if total += len(line) - tagAt - len("F "); line[tagAt] == 'P' {
			total--
		}
	}
	return total
}
