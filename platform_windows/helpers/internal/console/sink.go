//go:build windows

package console

import (
	"sync"
	"time"

	"tasklet/platform_windows/kernel/files"
	"tasklet/runtime"
	"tasklet/runtime/logs"
)

// sink is where a console's output goes. It never fails a write, but drops it.
type sink interface {
	Append(stream string, output []byte)
	Dropped() uint64
	Close()
}

func newSink(config runtime.Console) (sink, error) {
	if config.Sandbox == "" {
		s := &criSink{file: logs.NewCRIFile(config.Log), pending: map[string][]byte{}}
		defer s.file.Close()
		return s, s.file.Reopen()
	}
	return logs.NewPair(config, files.Disk.OpenRegular, nil), nil
}

// criSink has its file open only during a write, so the kubelet can rename it at any other time.
type criSink struct {
	mu   sync.Mutex
	file *logs.CRIFile
	// pending holds each stream's unfinished line back.
	pending map[string][]byte
}

func (s *criSink) Append(stream string, output []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[stream] = append(s.pending[stream], output...)
	s.emit(stream, logs.Flushable(s.pending[stream]))
}

func (s *criSink) emit(stream string, count int) {
	pending := s.pending[stream]
	if count > 0 {
		s.file.Write(nil, time.Now(), stream, pending[:count])
		s.file.Close()
		s.pending[stream] = append(pending[:0], pending[count:]...)
	}
}

func (s *criSink) Dropped() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.file.Dropped()
}

func (s *criSink) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for stream, pending := range s.pending {
		s.emit(stream, len(pending))
	}
}
