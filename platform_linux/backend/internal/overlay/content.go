//go:build linux

package overlay

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// The disk is told to begin on a file of largeFileBytes at once, and again after each
	// writebackBytes. For smaller files that costs more than it saves.
	largeFileBytes = 64 << 10
	writebackBytes = 8 << 20
	holeBytes      = 4096
)

// writeFile uses bare descriptors. An os.File would cost several more system calls, which for a small
// file is a good part of all that it takes.
func (x *extractor) writeFile(at place, entry *tar.Header, content io.Reader) error {
	var fd int
	if err := x.replacing(at, func() (err error) {
		fd, err = unix.Openat(at.folder, at.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(entry.Mode)&0o777)
		return err
	}); err != nil {
		return err
	}
	err := x.fill(fd, entry, content)
	return errors.Join(err, unix.Close(fd))
}

func (x *extractor) fill(fd int, entry *tar.Header, content io.Reader) error {
	write := writeAt
	if isSparse(entry) {
		write = writeWithHoles
		if err := unix.Ftruncate(fd, entry.Size); err != nil {
			return err
		}
	}
	for offset := int64(0); offset < entry.Size; {
		part := x.buffer[:min(int64(len(x.buffer)), entry.Size-offset)]
		if _, err := io.ReadFull(content, part); err != nil {
			return err
		}
		if err := write(fd, part, offset); err != nil {
			return err
		}
		offset += int64(len(part))
		if offset == entry.Size && offset >= largeFileBytes || offset%writebackBytes == 0 {
			// The disk then works while the rest is unpacked, which leaves less for the flush to wait for.
			_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE)
			// The holes of a sparse file are not read from the stream, which would notice a cancellation.
			if err := x.ctx.Err(); err != nil {
				return err
			}
		}
	}
	return nil
}

func isSparse(entry *tar.Header) bool {
	for key := range entry.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return entry.Typeflag == tar.TypeGNUSparse
}

func writeAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, offset)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		data = data[n:]
		offset += int64(n)
	}
	return nil
}

// writeWithHoles leaves out the blocks of zeros, as which archive/tar gives a file's holes.
func writeWithHoles(fd int, data []byte, offset int64) error {
	var zeros [holeBytes]byte
	for start := 0; start < len(data); start += holeBytes {
		block := data[start:min(start+holeBytes, len(data))]
		if bytes.Equal(block, zeros[:len(block)]) {
			continue
		}
		if err := writeAt(fd, block, offset+int64(start)); err != nil {
			return err
		}
	}
	return nil
}
