package images

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/mikelolasagasti/xz"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/semaphore"

	"tasklet/runtime/gunzip"
	"tasklet/runtime/membudget"
)

const (
	// The decompressor runs ahead of the unpacking by up to streamBuffers of streamBufferBytes.
	streamBuffers     = 4
	streamBufferBytes = 256 << 10
	// maxXzDictionary is that of `xz -9`.
	maxXzDictionary = 64 << 20
)

// The ways to compress a layer that Docker knows, besides zstd, by how their streams begin.
var (
	gzipMagic  = []byte{0x1f, 0x8b, 8}
	bzip2Magic = []byte("BZh")
	xzMagic    = []byte("\xfd7zXZ\x00")
)

// arrivingLayers bounds the layers that are unpacked while they are still being downloaded. Such a
// layer waits for its registry, and with memory of the shared budget it would have others wait
// too. So these take one of a few places outside the budget, and a layer that finds none is
// unpacked once it has arrived.
var arrivingLayers = semaphore.NewWeighted(4)

// layerStream is a layer's tar stream. It takes its memory at the first read and gives it back at
// the end, so that its reader may wait for the layer's parents before and after. It ends with io.EOF
// only if the blob and its content both have their digests.
type layerStream struct {
	ctx       context.Context
	cancel    context.CancelFunc
	job       layerJob
	blob      *spool
	checkRoom func() error

	// A goroutine decompresses into the buffers from empty, and sends them to full. It sets
	// failure before it closes that.
	empty, full chan []byte
	failure     error
	producer    sync.WaitGroup

	content digest.Verifier
	// unread is what is left of buffer.
	buffer, unread []byte
	// end is what every read gives from now on.
	end error
}

func newLayerStream(ctx context.Context, job layerJob, blob *spool, checkRoom func() error) *layerStream {
	s := &layerStream{job: job, blob: blob, checkRoom: checkRoom, content: job.diffID.Verifier()}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

func (s *layerStream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 && s.end == nil {
		s.end = s.next()
	}
	if len(s.unread) == 0 {
		return 0, s.end
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *layerStream) next() error {
	if s.full == nil {
		s.empty = make(chan []byte, streamBuffers)
		s.full = make(chan []byte, streamBuffers)
		s.producer.Go(func() {
			defer close(s.full)
			s.failure = s.produce()
		})
	} else {
		s.empty <- s.buffer
	}
	var more bool
	switch s.buffer, more = <-s.full; {
	case more:
		if err := s.checkRoom(); err != nil {
			return err
		}
		s.unread = s.buffer
		_, err := s.content.Write(s.buffer)
		return err
	case s.failure != nil:
		return s.failure
	case !s.content.Verified():
		return fmt.Errorf("its content is not the %s that the image's configuration names", s.job.diffID)
	}
	return io.EOF
}

// finish takes the result of the stream's reader, and gives the layer's.
func (s *layerStream) finish(err error) error {
	if err == nil {
		// A tar reader stops at the end mark, but the digest also covers the padding after it.
		_, err = io.Copy(io.Discard, s)
	}
	s.cancel()
	s.producer.Wait()
	return err
}

func (s *layerStream) produce() error {
	verifier := s.job.blob.Digest.Verifier()
	packed := bufio.NewReaderSize(io.TeeReader(s.blob.reader(s.ctx), verifier), copyBufferBytes)
	err := s.decompress(packed)
	// What a decompressor makes of a damaged download would only mislead.
	if _, err := io.Copy(io.Discard, packed); err != nil {
		return err
	}
	if !verifier.Verified() {
		return errDamaged(s.job.blob.Digest)
	}
	return err
}

func (s *layerStream) decompress(packed *bufio.Reader) error {
	plain, release, err := s.open(packed)
	if err != nil {
		return err
	}
	defer release()
	for made := 0; ; made++ {
		var buffer []byte
		if made < streamBuffers {
			buffer = make([]byte, streamBufferBytes)
		} else {
			select {
			case buffer = <-s.empty:
			case <-s.ctx.Done():
				return s.ctx.Err()
			}
		}
		n, err := fill(buffer, plain)
		s.full <- buffer[:n]
		if errors.Is(err, io.EOF) {
			return s.awaitReader(min(made+1, streamBuffers))
		} else if err != nil {
			return err
		}
	}
}

// awaitReader waits until so many buffers have come back. The memory that is reserved is also for
// what the reader makes of them.
func (s *layerStream) awaitReader(buffers int) error {
	for range buffers {
		select {
		case <-s.empty:
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
	}
	return nil
}

// fill is io.ReadFull, except that it tells the end of a stream from a stream that is cut short.
func fill(buffer []byte, from io.Reader) (filled int, err error) {
	for filled < len(buffer) && err == nil {
		var n int
		n, err = from.Read(buffer[filled:])
		filled += n
	}
	return filled, err
}

// open tells the compression by the first bytes, as Docker does: media types are often wrong.
func (s *layerStream) open(packed *bufio.Reader) (plain io.Reader, release func(), err error) {
	beginning, _ := packed.Peek(magicBytes) // A fault shows again when the rest is read.
	switch {
	case isZstd(beginning):
		return s.openZstd()
	case bytes.HasPrefix(beginning, xzMagic):
		return s.openXz(packed)
	}
	if release, err = s.reserve(); err != nil {
		return nil, nil, err
	}
	switch {
	case bytes.HasPrefix(beginning, gzipMagic):
		return gunzip.NewReader(packed), release, nil
	case bytes.HasPrefix(beginning, bzip2Magic):
		return bzip2.NewReader(packed), release, nil
	}
	return packed, release, nil
}

// reserve takes a place among the arrivingLayers, or memory of the shared budget if the blob is
// whole before a place is free.
func (s *layerStream) reserve() (release func(), err error) {
	arriving, cancel := context.WithCancel(s.ctx)
	defer cancel()
	go func() {
		_ = s.blob.awaitWhole(arriving)
		cancel()
	}()
	if arrivingLayers.Acquire(arriving, 1) == nil {
		return func() { arrivingLayers.Release(1) }, nil
	}
	return membudget.Reserve(s.ctx, membudget.Tar)
}

// openZstd needs the whole blob, to learn how large a window it takes.
func (s *layerStream) openZstd() (plain io.Reader, release func(), err error) {
	if err := s.blob.awaitWhole(s.ctx); err != nil {
		return nil, nil, err
	}
	decoder, err := openZstd(s.ctx, io.NewSectionReader(s.blob.file, 0, s.blob.size))
	if err != nil {
		return nil, nil, err
	}
	return decoder, func() { _ = decoder.Close() }, nil
}

func (s *layerStream) openXz(packed io.Reader) (plain io.Reader, release func(), err error) {
	if err := s.blob.awaitWhole(s.ctx); err != nil {
		return nil, nil, err
	}
	if release, err = membudget.Reserve(s.ctx, membudget.Tar+maxXzDictionary); err != nil {
		return nil, nil, err
	}
	if plain, err = xz.NewReader(packed, maxXzDictionary); err != nil {
		release()
	}
	return plain, release, err
}
