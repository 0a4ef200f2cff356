package text

import (
	"bytes"
	"io"
)

// longLine is where a Prefixer breaks a line, to keep its memory bounded.
const longLine = 64 << 10

// Prefixer begins each line with a prefix, and writes only whole lines, so that
// several can share a file.
type Prefixer struct {
	out    io.Writer
	prefix string
	open   []byte
}

// NewPrefixer writes to out.
func NewPrefixer(out io.Writer, prefix string) *Prefixer { return &Prefixer{out: out, prefix: prefix} }

func (p *Prefixer) Write(data []byte) (int, error) {
	var whole []byte
	for part := range bytes.Lines(data) {
		p.open = append(p.open, part...)
		if part[len(part)-1] == '\n' || len(p.open) >= longLine {
			whole = append(whole, p.prefix...)
			whole = append(whole, bytes.TrimSuffix(p.open, []byte("\n"))...)
			whole = append(whole, '\n')
			p.open = p.open[:0]
		}
	}
	_, err := p.out.Write(whole)
	return len(data), err
}

// Flush ends an unfinished line.
func (p *Prefixer) Flush() (err error) {
	if len(p.open) > 0 {
		_, err = p.Write([]byte("\n"))
	}
	return err
}
