// Package logmerge prints the output of one task or several, in the order of its times, for
// `taskctl logs`. It runs in taskctl, and only writes to the two writers that it is given.
package logmerge

import (
	"bytes"
	"context"
	"io"
	"time"

	pb "tasklet/api/tasklet/v1"
)

const (
	// timeLayout has all nine digits, so that lines sort as text.
	timeLayout = "2006-01-02T15:04:05.000000000Z07:00 "
	// backlogTimeout is how long a task that is followed may be silent before it is taken to have no more old output.
	backlogTimeout = 500 * time.Millisecond
	// longLine is where a line with a prefix is broken, to keep memory bounded.
	longLine = 64 << 10
)

// Source is one task's output.
type Source struct {
	// Prefix begins each line. With one, only whole lines are printed, so that tasks' lines do not mix.
	Prefix string
	// Read calls emit with each chunk, in order.
	Read func(ctx context.Context, emit func(*pb.ReadLogsResponse) error) error
}

// Options say how to print.
type Options struct {
	Stdout, Stderr io.Writer
	// Times puts its time before each line.
	Times bool
	// Live is true if the sources wait for new output. That is printed as it comes.
	Live bool
}

// reader is a Source at work.
type reader struct {
	stdout, stderr *lineWriter
	// head is its next chunk, and taken tells it to go on.
	head  *pb.ReadLogsResponse
	taken chan struct{}
	// awaited is true while its next chunk could be older than the others'.
	awaited bool
	over    bool
	err     error
}

// arrival is a reader's next chunk or, without one, its end.
type arrival struct {
	from  *reader
	chunk *pb.ReadLogsResponse
	err   error
}

// Print returns when all sources have ended, with the error of each. A write that fails ends it at once.
func Print(ctx context.Context, sources []Source, options Options) (failures []error, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	began := time.Now()
	arrivals := make(chan arrival, len(sources))
	var readers []*reader
	for _, source := range sources {
		r := &reader{
			stdout: &lineWriter{out: options.Stdout, prefix: source.Prefix, times: options.Times},
			stderr: &lineWriter{out: options.Stderr, prefix: source.Prefix, times: options.Times},
			taken:  make(chan struct{}, 1), awaited: true,
		}
		readers = append(readers, r)
		go r.read(ctx, source, arrivals)
	}
	for running := len(readers); running > 0; {
		next, mustWait := oldest(readers)
		if next != nil && !mustWait && len(arrivals) == 0 {
			next.awaited = !options.Live || next.head.GetTime().AsTime().Before(began)
			if err := next.printHead(); err != nil {
				return nil, err
			}
			continue
		}
		var timeout <-chan time.Time
		if next != nil && options.Live {
			timeout = time.After(backlogTimeout)
		}
		select {
		case a := <-arrivals:
			if a.from.head = a.chunk; a.chunk == nil {
				running--
				if err := a.from.end(a.err); err != nil {
					return nil, err
				}
			}
		case <-timeout:
			for _, r := range readers {
				r.awaited = false
			}
		}
	}
	for _, r := range readers {
		failures = append(failures, r.err)
	}
	return failures, nil
}

func (r *reader) read(ctx context.Context, source Source, arrivals chan<- arrival) {
	err := source.Read(ctx, func(chunk *pb.ReadLogsResponse) error {
		arrivals <- arrival{from: r, chunk: chunk}
		select {
		case <-r.taken:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	select {
	case arrivals <- arrival{from: r, err: err}:
	case <-ctx.Done():
	}
}

// oldest finds the reader with the oldest head, and says whether one without a head may yet have an older.
func oldest(readers []*reader) (first *reader, mustWait bool) {
	for _, r := range readers {
		if r.head == nil {
			mustWait = mustWait || r.awaited && !r.over
		} else if first == nil || r.head.GetTime().AsTime().Before(first.head.GetTime().AsTime()) {
			first = r
		}
	}
	return first, mustWait
}

func (r *reader) printHead() error {
	chunk := r.head
	r.head = nil
	r.taken <- struct{}{}
	if chunk.GetStream() == pb.OutputStream_OUTPUT_STREAM_STDERR {
		return r.stderr.write(chunk)
	}
	return r.stdout.write(chunk)
}

func (r *reader) end(cause error) error {
	r.over = true
	r.err = cause
	if err := r.stdout.flush(); err != nil {
		return err
	}
	return r.stderr.flush()
}

// lineWriter prints one stream of one task. A line has the time of its first byte.
type lineWriter struct {
	out    io.Writer
	prefix string
	times  bool
	// midLine is true once a line has begun, and held is its beginning if that waits for its end.
	midLine bool
	held    []byte
}

func (w *lineWriter) write(chunk *pb.ReadLogsResponse) error {
	if w.prefix == "" && !w.times {
		_, err := w.out.Write(chunk.GetData())
		return err
	}
	beginning := w.prefix
	if w.times && chunk.GetTime() != nil {
		beginning += chunk.GetTime().AsTime().Format(timeLayout)
	}
	text := w.held
	for part := range bytes.Lines(chunk.GetData()) {
		if !w.midLine {
			text = append(text, beginning...)
		}
		text = append(text, part...)
		w.midLine = part[len(part)-1] != '\n'
	}
	ready := len(text)
	if w.prefix != "" {
		ready = bytes.LastIndexByte(text, '\n') + 1
	}
	w.held = bytes.Clone(text[ready:])
	if _, err := w.out.Write(text[:ready]); err != nil || len(w.held) < longLine {
		return err
	}
	return w.flush()
}

// flush ends a line that is held.
func (w *lineWriter) flush() error {
	if len(w.held) == 0 {
		return nil
	}
	_, err := w.out.Write(append(w.held, '\n'))
	w.held = nil
	w.midLine = false
	return err
}
