package probe

import (
	"bytes"
	"io"
	"regexp"
	"strings"
	"sync"

	"tasklet/runtime/redact"
	"tasklet/server/model"
)

// output keeps a little of what one try of a check has printed, for people. Both of a command's streams write to it.
type output struct {
	secrets []string
	// keep is more than is shown, by the longest secret. A secret that reaches
	// into what is shown is therefore whole when it is looked for.
	keep int

	mu   sync.Mutex
	kept []byte
}

func newOutput(secrets []string) *output {
	longest := 0
	for _, secret := range secrets {
		longest = max(longest, len(secret))
	}
	return &output{secrets: secrets, keep: model.MaxCheckOutputBytes + longest}
}

// Write keeps the end, where a program says why it has failed.
func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kept = append(o.kept, data...)
	o.kept = o.kept[max(len(o.kept)-o.keep, 0):]
	return len(data), nil
}

// end is the last of what was written.
func (o *output) end() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	masked := o.mask(o.kept)
	return asText(masked[max(len(masked)-model.MaxCheckOutputBytes, 0):])
}

// beginningOf is for an HTTP body, which says why at its start.
func (o *output) beginningOf(body io.Reader) string {
	data, _ := io.ReadAll(io.LimitReader(body, int64(o.keep)))
	masked := o.mask(data)
	return asText(masked[:min(len(masked), model.MaxCheckOutputBytes)])
}

// mask overwrites each secret with NUL bytes, which no secret has, so that the text can be cut anywhere.
func (o *output) mask(data []byte) []byte {
	data = bytes.ReplaceAll(data, []byte{0}, []byte{'?'})
	masked := bytes.Clone(data)
	for _, secret := range o.secrets {
		for at := 0; secret != ""; at += len(secret) {
			offset := bytes.Index(data[at:], []byte(secret))
			if offset < 0 {
				break
			}
			at += offset
			clear(masked[at : at+len(secret)])
		}
	}
	return masked
}

var maskedRun = regexp.MustCompile("\x00+")

func asText(masked []byte) string {
	text := maskedRun.ReplaceAllString(strings.ToValidUTF8(string(masked), "?"), redact.Mark)
	return strings.TrimSpace(redact.Text(text))
}
