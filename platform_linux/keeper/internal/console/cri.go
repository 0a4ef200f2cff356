//go:build linux

package console

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/logs"
)

// journalFile is in a console's folder. It has an intent, and after it any piece that is on its way to the log.
const journalFile = "journal"

// intent says what lines a piece becomes, and where they go. It is stored little-endian.
type intent struct {
	UnixNano int64
	// Inode and Size are the log's, before the lines.
	Inode    uint64
	Size     int64
	IsStderr bool
	// Version is that of the journal's format.
	Version uint8
}

const journalVersion = 1

var intentBytes = int64(binary.Size(intent{}))

func (in intent) appendLines(lines, content []byte) []byte {
	stream := runtime.Stdout
	if in.IsStderr {
		stream = runtime.Stderr
	}
	return logs.AppendCRI(lines, time.Unix(0, in.UnixNano), stream, content)
}

// criSink writes a container's log for the kubelet.
//
// That log adds a prefix to each line, so output cannot be spliced into it. Each piece is spliced
// into a journal instead, after an intent, and is cut off the journal once its lines are written. A
// keeper that finds a piece there makes the same lines again, and writes those that the log lacks.
type criSink struct {
	*logs.CRIFile
	logPath, journalPath string
	// journal is nil while the console rests.
	journal *os.File
	// clean is true if the journal is known to have no piece.
	clean bool
	// unwritten is how much of a piece in the journal the log is known to lack.
	unwritten int
	latest    int64
}

func newCRISink(dir, logPath string) *criSink {
	return &criSink{CRIFile: logs.NewCRIFile(logPath), logPath: logPath, journalPath: filepath.Join(dir, journalFile)}
}

func (*criSink) lineWise() bool { return true }

// lineBuffers are shared, so that an idle console has none.
var lineBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (s *criSink) take(b *batch) error {
	if s.logPath == "" {
		for stream, f := range b.fifos {
			f.discard(b.bytesOf(stream))
		}
		return nil
	}
	if err := s.recover(); err != nil {
		return err
	}
	lines := lineBuffers.Get().(*[]byte)
	defer lineBuffers.Put(lines)
	// rest is the end of each stream's content, which is still in its FIFO.
	rest := map[consoleapi.Stream][]byte{}
	for stream, content := range b.content {
		rest[stream] = content[len(content)-b.bytesOf(stream):]
	}
	for len(b.pieces) > 0 {
		piece := &b.pieces[0]
		stream := consoleapi.Stream(piece.Stream)
		in, moved, err := s.enter(*piece, b.fifos[stream])
		if moved == 0 {
			return err
		}
		*lines = in.appendLines((*lines)[:0], rest[stream][:moved])
		rest[stream] = rest[stream][moved:]
		if piece.Bytes -= moved; piece.Bytes == 0 {
			b.pieces = b.pieces[1:]
		}
		if err := s.write(*lines, moved); err != nil {
			return err
		}
	}
	return nil
}

// enter moves a piece to the journal, or as much of it as there is room for.
func (s *criSink) enter(piece logs.Piece, from fifo) (in intent, moved int, err error) {
	s.latest = max(s.latest+1, piece.Time.UnixNano())
	log, err := s.Begin(time.Unix(0, s.latest))
	if err != nil {
		return in, 0, err
	}
	if s.journal == nil {
		if s.journal, err = os.OpenFile(s.journalPath, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
			return in, 0, err
		}
	}
	in = intent{UnixNano: s.latest, Inode: inodeOf(log), Size: log.Size(), IsStderr: piece.Stream == runtime.Stderr, Version: journalVersion}
	if err := binary.Write(io.NewOffsetWriter(s.journal, 0), binary.LittleEndian, in); err != nil {
		return in, 0, err
	}
	moved, err = from.moveTo(s.journal, new(intentBytes), piece.Bytes)
	return in, moved, err
}

// write logs the lines of the piece that is in the journal, and then takes that out.
func (s *criSink) write(lines []byte, contentBytes int) error {
	s.clean = false
	done := crashpoint.Around(crashpoint.WriteFile, "log")
	written, err := s.Append(lines)
	done()
	if err != nil {
		s.unwritten = contentBytes - logs.ContentBytes(lines[:written])
		return err
	}
	err = s.journal.Truncate(intentBytes)
	s.clean = err == nil
	return err
}

// recover finishes the piece that an earlier keeper, or a failed write, has left in the journal.
func (s *criSink) recover() error {
	if s.clean {
		return nil
	}
	text, err := os.ReadFile(s.journalPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var in intent
	if _, err := binary.Decode(text, binary.LittleEndian, &in); err != nil || in.Version != journalVersion || int64(len(text)) == intentBytes {
		return s.emptyJournal()
	}
	content := text[intentBytes:]
	lines := in.appendLines(nil, content)
	s.latest = max(s.latest, in.UnixNano)
	path, written := s.findLog(in)
	if written < len(lines) {
		more, err := appendTo(path, lines[written:])
		if s.unwritten = len(content) - logs.ContentBytes(lines[:written+more]); err != nil {
			return err
		}
	}
	s.CRIFile.Close() // It may remember a torn line, which is whole now.
	return s.emptyJournal()
}

// findLog finds the file that an intent was for, and how much that has had since. The kubelet may have renamed it.
func (s *criSink) findLog(in intent) (path string, written int) {
	dir := filepath.Dir(s.logPath)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(path); err == nil && inodeOf(info) == in.Inode && info.Size() >= in.Size {
			return path, int(info.Size() - in.Size)
		}
	}
	return s.logPath, 0
}

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func appendTo(path string, text []byte) (int, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.Write(text)
}

func (s *criSink) emptyJournal() error {
	if err := os.Truncate(s.journalPath, 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.clean = true
	s.unwritten = 0
	return nil
}

func (s *criSink) drop(discarded map[consoleapi.Stream]int) {
	s.Drop(s.unwritten + discarded[consoleapi.Stdout] + discarded[consoleapi.Stderr])
	_ = s.emptyJournal()
	// A journal that cannot even be emptied must not be tried for ever.
	s.clean = true
	s.unwritten = 0
}

// rest keeps the log open, since it may have been renamed, and only Reopen may begin the next.
func (s *criSink) rest() {
	if s.journal != nil {
		_ = s.journal.Close()
		s.journal = nil
	}
}

func (s *criSink) Close() {
	s.rest()
	s.CRIFile.Close()
}
