package logs

import (
	"errors"
	"os"
	"sync/atomic"

	"tasklet/runtime"
)

// Pair writes both streams of a console to its sandbox. Each may have a writer of its own.
type Pair struct {
	files   map[string]*File
	dropped atomic.Uint64
}

// NewPair opens nothing yet. claim is a File's Claim.
func NewPair(config runtime.Console, open Opener, claim func(*os.File) error) *Pair {
	p := &Pair{files: map[string]*File{}}
	for _, stream := range []string{runtime.Stdout, runtime.Stderr} {
		p.files[stream] = &File{Sandbox: config.Sandbox, Stream: stream, Rotation: config.Rotation, OpenFile: open, Claim: claim}
	}
	return p
}

// Append drops what it cannot write.
func (p *Pair) Append(stream string, output []byte) {
	p.dropped.Add(uint64(p.files[stream].Write(output)))
}

// Dropped counts bytes.
func (p *Pair) Dropped() uint64 { return p.dropped.Load() }

// Reopen is each File's Open.
func (p *Pair) Reopen() error {
	return errors.Join(p.files[runtime.Stdout].Open(), p.files[runtime.Stderr].Open())
}

// Close lets go of both files.
func (p *Pair) Close() {
	for _, file := range p.files {
		file.Close()
	}
}
