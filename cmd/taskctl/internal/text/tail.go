package text

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// maxLineBytes is more than a screen is wide.
const maxLineBytes = 1000

// Tail keeps the last lines of some streams, in bounded memory.
type Tail struct {
	mu    sync.Mutex
	most  int
	lines []*[]byte
}

// NewTail keeps most lines.
func NewTail(most int) *Tail { return &Tail{most: most} }

// Stream returns a writer whose unfinished line no other's text is added to.
func (t *Tail) Stream() io.Writer { return &tailStream{tail: t} }

type tailStream struct {
	tail *Tail
	open *[]byte
}

func (s *tailStream) Write(data []byte) (int, error) {
	t := s.tail
	t.mu.Lock()
	defer t.mu.Unlock()
	for part := range bytes.Lines(data) {
		if s.open == nil {
			s.open = new([]byte)
			t.lines = append(t.lines[max(len(t.lines)+1-t.most, 0):], s.open)
		}
		*s.open = append(*s.open, part[:min(len(part), maxLineBytes-len(*s.open))]...)
		if part[len(part)-1] == '\n' {
			s.open = nil
		}
	}
	return len(data), nil
}

var colours = regexp.MustCompile("\x1b\\[[0-9;]*m")

// Lines have no line ends, tabs or colours, but may have any other character.
func (t *Tail) Lines() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := slices.Grow([]string(nil), len(t.lines))
	for _, line := range t.lines {
		lines = append(lines, strings.ReplaceAll(colours.ReplaceAllString(strings.TrimRight(string(*line), "\r\n"), ""), "\t", "    "))
	}
	return lines
}
