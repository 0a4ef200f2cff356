// Package textfile reads the files that people write, such as configurations and task files, with a
// bound on their size and on the wait for a pipe. taskletd, tasklet-mesos and taskctl use it. It
// only reads the file that it is given.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxBytes is the most that Read takes.
	MaxBytes = 4 << 20
	// writerTimeout is how long a named pipe may be without a writer.
	writerTimeout = time.Second
	// pipeTimeout is how long its writer may take, which may be asking for a password.
	pipeTimeout = 30 * time.Second
)

// ErrTooLarge is in the error for a file that is over its limit.
var ErrTooLarge = errors.New("over the limit")

// Read reads UTF-8, or whatever a byte order mark says.
func Read(path string) (string, error) { return ReadAtMost(path, MaxBytes) }

// ReadAtMost is Read with another limit of bytes.
func ReadAtMost(path string, most int) (string, error) {
	// Without O_NONBLOCK, opening a named pipe waits for a writer for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		return readPipe(file, most)
	}
	return ReadStream(path, file, most)
}

// readPipe reads a named pipe, such as a shell's <(command). It was opened without blocking, so
// until a writer comes a read gives the end of the file at once; that is tried again for a short
// time.
func readPipe(pipe *os.File, most int) (string, error) {
	began := time.Now()
	_ = pipe.SetReadDeadline(began.Add(pipeTimeout)) // Windows has none
	for {
		// A pipe that has no writer yet reads as empty.
		text, err := ReadStream(pipe.Name(), pipe, most)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return "", fmt.Errorf("%s is a pipe whose writer did not finish in %v; save the text to a file first", pipe.Name(), pipeTimeout)
		case err != nil || text != "":
			return text, err
		case time.Since(began) > writerTimeout:
			return "", fmt.Errorf("%s is a pipe that nothing writes to; start its writer first, or give a file", pipe.Name())
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// ReadStream is ReadAtMost for bytes that come some other way.
func ReadStream(name string, from io.Reader, most int) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(from, int64(most)+1))
	if err != nil {
		return "", err
	} else if len(raw) > most {
		return "", fmt.Errorf("%s is %w of %s", name, ErrTooLarge, units.CustomSize("%.4g %s", float64(most), 1024, []string{"bytes", "KiB", "MiB"}))
	}
	text, _, err := transform.String(unicode.BOMOverride(encoding.UTF8Validator), string(raw))
	if err != nil {
		return "", fmt.Errorf("%s: %w; save it as UTF-8", name, err)
	}
	return text, nil
}
