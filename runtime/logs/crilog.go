package logs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tasklet/runtime"
)

// CRILog reads a container's log back as the two streams that were written.
//
// The kubelet rotates a log by renaming it to its path and a date, and later compresses
// that file. So the log is those of such files that are not compressed yet, and then the current one.
type CRILog struct {
	Path string
	// Since leaves out older lines. The offsets that a reader gives count from there, and
	// those of a chunk from the chunk's own time, so that they hold when old files have gone.
	Since time.Time
}

// criFiles are a log's open files, oldest first.
type criFiles []*os.File

func (files criFiles) close() {
	for _, file := range files {
		_ = file.Close()
	}
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// open opens the current file first. If that is renamed meanwhile it is found twice, and not missed.
func (l CRILog) open() (criFiles, error) {
	current, err := os.Open(l.Path)
	if ignoreAbsence(err) != nil {
		return nil, err
	}
	var files criFiles
	entries, _ := os.ReadDir(filepath.Dir(l.Path))
	for _, entry := range entries {
		date, isOlder := strings.CutPrefix(entry.Name(), filepath.Base(l.Path)+".")
		if !isOlder || strings.Trim(date, "0123456789-") != "" {
			continue
		}
		if file, err := os.Open(l.Path + "." + date); err == nil {
			files = append(files, file)
		}
	}
	if current == nil {
		return files, nil
	} else if slices.ContainsFunc(files, func(older *os.File) bool { return sameFile(older, current) }) {
		return files, current.Close()
	}
	return append(files, current), nil
}

// Tail finds where each stream's last lines begin. An unfinished line counts as one.
func (l CRILog) Tail(ctx context.Context, lines int) (Sizes, error) {
	over := make(chan struct{})
	close(over)
	// starts has the beginnings of each stream's last lines.
	starts := map[string][]int64{}
	midLine := map[string]bool{}
	ends := map[string]int64{}
	err := l.Follow(ctx, nil, over, func(chunk Chunk) error {
		for line := range bytes.Lines(chunk.Data) {
			if !midLine[chunk.File] {
				kept := starts[chunk.File]
				kept = append(kept, ends[chunk.File])
				starts[chunk.File] = kept[max(len(kept)-lines, 0):]
			}
			midLine[chunk.File] = line[len(line)-1] != '\n'
			ends[chunk.File] += int64(len(line))
		}
		return nil
	})
	first := func(stream string) int64 { return append(starts[stream], ends[stream])[0] }
	return Sizes{Stdout: first(runtime.Stdout), Stderr: first(runtime.Stderr)}, err
}

// Follow emits the output from the cursors on, through rotations. It returns when
// ended is closed and all that was written until then has been emitted.
func (l CRILog) Follow(ctx context.Context, cursors []Cursor, ended <-chan struct{}, emit Emit) error {
	r := &criReader{since: l.Since, emit: emit, skip: map[string]int64{}, offsets: map[string]int64{}}
	for _, cursor := range cursors {
		r.skip[cursor.File] = cursor.Offset
	}
	defer func() { _ = r.file.Close() }()
	for pause := minPoll; ; pause = min(2*pause, maxPoll) {
		last := isClosed(ended) // This comes before the files are read, as in Output.Follow.
		before := r.read
		if err := r.poll(ctx, l); err != nil || last {
			return err
		} else if r.read != before {
			pause = minPoll
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ended:
		case <-time.After(pause):
		}
	}
}

// criReader joins the lines that have one time and stream into a chunk.
type criReader struct {
	since time.Time
	emit  Emit
	// offsets count each stream's bytes so far, of which the first skip are not emitted.
	offsets, skip map[string]int64
	// timeBegan has the offsets at which the lines of the latest time began.
	timeBegan map[string]int64

	// file is the newest that has been seen, and read is where its next line begins.
	file *os.File
	read int64

	chunk     Chunk
	chunkTime []byte
}

// poll lists the files before it reads the one that it has. The keeper finishes with a
// file before it makes the next, so if a newer one is listed, nothing more can be missed.
func (r *criReader) poll(ctx context.Context, log CRILog) error {
	files, err := log.open()
	if err != nil {
		return err
	}
	defer func() { files.close() }()
	if r.file != nil {
		known := slices.IndexFunc(files, func(file *os.File) bool { return sameFile(file, r.file) })
		files[:known+1].close()
		files = files[known+1:]
		err = r.readFile(ctx)
	}
	for len(files) > 0 && err == nil {
		_ = r.file.Close()
		r.file = files[0]
		r.read = 0
		files = files[1:]
		err = r.readFile(ctx)
	}
	return err
}

// readFile reads up to the file's end as it is now. A line that is still being written is left for the next poll.
func (r *criReader) readFile(ctx context.Context) error {
	info, err := r.file.Stat()
	if err != nil {
		return err
	} else if info.Size() < r.read { // It was rotated by copying and truncating.
		r.read = 0
	}
	lines := bufio.NewReaderSize(io.NewSectionReader(r.file, r.read, info.Size()-r.read), chunkBytes)
	for ctx.Err() == nil {
		text, err := lines.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return r.flush()
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		r.read += int64(len(text))
		if line, ok := parseCRILine(text); ok {
			if err := r.add(line); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (r *criReader) add(line criLine) error {
	if line.stream != r.chunk.File || !bytes.Equal(line.time, r.chunkTime) || len(r.chunk.Data) >= chunkBytes {
		if err := r.flush(); err != nil {
			return err
		}
		r.chunkTime = append(r.chunkTime[:0], line.time...)
		r.chunk.File = line.stream
		if written, err := time.Parse(time.RFC3339Nano, string(line.time)); err == nil && !written.Equal(r.chunk.Time) {
			r.chunk.Time = written
			r.timeBegan = maps.Clone(r.offsets)
		}
	}
	if !r.chunk.Time.Before(r.since) {
		r.chunk.Data = append(r.chunk.Data, line.content...)
	}
	return nil
}

func (r *criReader) flush() error {
	chunk := r.chunk
	r.chunk.Data = nil
	start := r.offsets[chunk.File]
	end := start + int64(len(chunk.Data))
	r.offsets[chunk.File] = end
	chunk.Offset = max(start, r.skip[chunk.File])
	if chunk.Offset >= end {
		return nil
	}
	chunk.Data = chunk.Data[chunk.Offset-start:]
	chunk.Offset -= r.timeBegan[chunk.File]
	return r.emit(chunk)
}
