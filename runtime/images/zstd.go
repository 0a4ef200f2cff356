package images

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/docker/go-units"
	"github.com/klauspost/compress/zstd"

	"tasklet/runtime"
	"tasklet/runtime/membudget"
)

const (
	// maxWindow is what `zstd --long` and `zstd --ultra -22` need, and the most
	// that the zstd program unpacks without being told to.
	maxWindow = 128 << 20
	// Up to maxDoubledWindow the decoder gets twice the window, which saves it much copying.
	maxDoubledWindow = 32 << 20
	// magicBytes are enough to tell how a stream is compressed.
	magicBytes = 8
)

func isZstd(beginning []byte) bool {
	return compression.DetectCompression(beginning) == compression.Zstd
}

// zstdStream has a reservation for its window, and for reading it as a tar stream.
type zstdStream struct {
	io.ReadCloser
	release func()
}

func (s *zstdStream) Close() error {
	err := s.ReadCloser.Close()
	s.ReadCloser = nil // The window must be garbage by the time of the release.
	s.release()
	return err
}

// openZstd waits until there is memory for a file's window.
func openZstd(ctx context.Context, file io.ReaderAt) (io.ReadCloser, error) {
	needed, err := largestWindow(ctx, io.NewSectionReader(file, 0, math.MaxInt64))
	if err != nil {
		return nil, err
	}
	if needed > maxWindow {
		return nil, runtime.Refuse("its zstd window of %s is over the limit of %s; compress it with --long=27 or less",
			units.BytesSize(float64(needed)), units.BytesSize(maxWindow))
	}
	windowLog := bits.Len64(max(needed, zstd.MinWindowSize) - 1)
	window := int64(1) << windowLog
	memory := window
	if window <= maxDoubledWindow {
		memory *= 2
	}
	release, err := membudget.Reserve(ctx, membudget.Tar+memory)
	if err != nil {
		return nil, err
	}
	// The decoder allocates anew whenever a frame has a larger window than those
	// before it. With the largest first, it allocates once.
	frames := io.MultiReader(bytes.NewReader(emptyFrame(windowLog)), io.NewSectionReader(file, 0, math.MaxInt64))
	decoder, err := zstd.NewReader(bufio.NewReader(frames),
		zstd.WithDecoderMaxMemory(uint64(window)), zstd.WithDecoderLowmem(memory == window), zstd.WithDecoderConcurrency(1))
	if err != nil {
		release()
		return nil, err
	}
	return &zstdStream{decoder.IOReadCloser(), release}, nil
}

// emptyFrame is the magic number, a header with only a window, and a last block of no bytes (RFC 8878, section 3.1.1).
func emptyFrame(windowLog int) []byte {
	const smallestWindowLog = 10
	return []byte{0x28, 0xb5, 0x2f, 0xfd, 0, byte(windowLog-smallestWindowLog) << 3, 1, 0, 0}
}

// largestWindow looks at every frame: a zstd:chunked layer has one for each file.
func largestWindow(ctx context.Context, file io.Reader) (largest uint64, err error) {
	frames := bufio.NewReaderSize(file, copyBufferBytes)
	for ctx.Err() == nil {
		beginning, err := frames.Peek(zstd.HeaderMaxSize)
		if len(beginning) == 0 && errors.Is(err, io.EOF) {
			return largest, nil
		}
		var header zstd.Header
		if err = header.Decode(beginning); err == nil {
			err = skipFrame(frames, header)
		}
		if err != nil {
			return 0, fmt.Errorf("it is not a whole zstd stream: %w", err)
		}
		if header.SingleSegment {
			header.WindowSize = header.FrameContentSize
		}
		largest = max(largest, header.WindowSize)
	}
	return 0, ctx.Err()
}

func skipFrame(frames *bufio.Reader, header zstd.Header) error {
	const (
		runLengthBlock = 1
		checksumBytes  = 4
	)
	if _, err := frames.Discard(header.HeaderSize + int(header.SkippableSize)); err != nil || header.Skippable {
		return err
	}
	var block [3]byte
	for isLast := false; !isLast; {
		if _, err := io.ReadFull(frames, block[:]); err != nil {
			return err
		}
		fields := int(block[0]) | int(block[1])<<8 | int(block[2])<<16
		isLast = fields&1 == 1
		size := fields >> 3
		if fields>>1&3 == runLengthBlock {
			size = 1
		}
		if isLast && header.HasCheckSum {
			size += checksumBytes
		}
		if _, err := frames.Discard(size); err != nil {
			return err
		}
	}
	return nil
}
