// Package escape makes JSON and log lines safe for a terminal. Their encoders pass DEL, the C1
// controls and the bidi overrides as they are, and a terminal obeys those. taskletd, tasklet-mesos
// and taskctl use it; it touches only the writer that it is given.
package escape

import (
	"bytes"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
)

// Writer writes each character that is not printable, except a line's end, as
// \uXXXX. JSON means the same after that. Each Write must have whole characters.
func Writer(out io.Writer) io.Writer { return writer{out} }

type writer struct{ out io.Writer }

func (w writer) Write(text []byte) (int, error) {
	var escaped bytes.Buffer
	escaped.Grow(len(text))
	for _, r := range string(text) {
		if r == '\n' || unicode.IsPrint(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	if _, err := w.out.Write(escaped.Bytes()); err != nil {
		return 0, err
	}
	return len(text), nil
}
