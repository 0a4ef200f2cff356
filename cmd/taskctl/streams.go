package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
)

// exitClosedPipe is what a shell shows for a program that SIGPIPE has ended.
const exitClosedPipe = exitStatus(128 + syscall.SIGPIPE)

// isWriteError is true if taskctl could not write its own output. The daemon's
// errors are all statuses.
func isWriteError(err error) bool {
	failure, ok := errors.AsType[*fs.PathError](err)
	return ok && failure.Op == "write"
}

func isClosedPipe(err error) bool { return isWriteError(err) && errors.Is(err, syscall.EPIPE) }

// checkedWriter keeps its first error. cobra prints help without looking for one.
type checkedWriter struct {
	out io.Writer
	err error
}

func (w *checkedWriter) Write(data []byte) (int, error) {
	count, err := w.out.Write(data)
	w.err = cmp.Or(w.err, err)
	return count, err
}

// standardStreams are for a task's output, and tell of each gap in it at once.
func standardStreams(task *pb.Task) client.Streams {
	return client.Streams{Stdout: os.Stdout, Stderr: os.Stderr, OnGap: gapReporter(task)}
}

func gapReporter(task *pb.Task) func(client.Gap) {
	return func(gap client.Gap) {
		fmt.Fprintf(os.Stderr, "taskctl: %s: %s\n", text.Printable(task.GetSpec().GetId()), gap)
	}
}

// exitIncomplete ends a command whose gaps a gapReporter has told of.
const exitIncomplete = exitStatus(1)

func isIncomplete(err error) bool {
	return errors.As(err, new(*client.IncompleteOutputError))
}
