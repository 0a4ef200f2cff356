// Package recordio is the framing of a Mesos event stream: a decimal count of bytes, a line feed,
// and that many bytes. tasklet-mesos writes it and a scheduler reads it. It touches only the stream
// that it is given.
package recordio

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// Write sends a record in one call of w, since some clients need it in one HTTP chunk.
func Write(w io.Writer, record []byte) error {
	if len(record) == 0 {
		return errors.New("a record must not be empty")
	}
	frame := strconv.AppendInt(make([]byte, 0, len(record)+12), int64(len(record)), 10)
	_, err := w.Write(append(append(frame, '\n'), record...))
	return err
}

// Reader reads records.
type Reader struct {
	in       *bufio.Reader
	maxBytes uint64
}

// NewReader refuses records of more than maxBytes.
func NewReader(in io.Reader, maxBytes uint64) *Reader { return &Reader{bufio.NewReader(in), maxBytes} }

// Read returns io.EOF only between records.
func (r *Reader) Read() ([]byte, error) {
	line, err := r.in.ReadSlice('\n')
	if err != nil && len(line) == 0 {
		return nil, err
	} else if err != nil {
		return nil, cutShort(err)
	}
	count := string(line[:len(line)-1])
	size, err := strconv.ParseUint(count, 10, 64)
	if err != nil || size == 0 || size > r.maxBytes {
		return nil, fmt.Errorf("a record's length must be from 1 to %d, not %.40q", r.maxBytes, count)
	}
	// The record grows as it arrives, so a length alone costs nothing.
	record, err := io.ReadAll(io.LimitReader(r.in, int64(size)))
	if err != nil {
		return nil, err
	} else if uint64(len(record)) < size {
		return nil, io.ErrUnexpectedEOF
	}
	return record, nil
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
