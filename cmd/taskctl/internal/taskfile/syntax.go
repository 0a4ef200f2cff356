package taskfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"tasklet/cmd/taskctl/internal/yamljson"
)

// documents returns those in text that are not empty.
func (r *reader) documents(text string) ([]*yaml.Node, error) {
	if json.Valid([]byte(text)) {
		r.lines = nil
		top, err := yamljson.Tree(text)
		return []*yaml.Node{top}, err
	}
	var found []*yaml.Node
	source := &lineReader{text: text}
	for decoder := yaml.NewDecoder(source); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			if pastedErr := r.pastedError(); pastedErr != nil {
				return nil, pastedErr
			}
			return nil, r.syntaxError(source, err)
		case next.Content[0].ShortTag() == "!!null":
		case len(found) > 0 && !r.several:
			cause := errors.New(`a second document begins; a file for run has one task, or one group under "tasks", and only apply takes several`)
			return nil, &Error{Name: r.name, Line: next.Line, Cause: cause}
		default:
			found = append(found, next.Content[0])
		}
	}
}

// tagged reports whether a node was written with a "!". The library drops a
// lone one, which would turn the command `! grep x` into `grep x`.
func (r *reader) tagged(node *yaml.Node) bool {
	if node.Style&yaml.TaggedStyle != 0 {
		return node.Tag != "!!str"
	}
	if node.Kind != yaml.ScalarNode || node.Line < 1 || node.Line > len(r.lines) {
		return false
	}
	line := r.lines[node.Line-1]
	return node.Column >= 1 && node.Column <= len(line) && line[node.Column-1] == '!'
}

const noBreakSpace = "it has a no-break space, as text from a web page does; type a plain one"

// pasted has what comes along with a copy, by the first line that shows it.
var pasted = []struct {
	line  *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`^ *(-|"?[\w-]+"?:)? *\x{a0}`), noBreakSpace},
	{regexp.MustCompile("^```"), "it is a Markdown fence; delete it"},
	{regexp.MustCompile(`^\s*/[/*]( |\n)`), "JSON has no comments, and YAML's begin with #"},
}

// pastedError is nil if no line has any of those.
func (r *reader) pastedError() error {
	for i, line := range r.lines {
		text := string(line)
		for _, p := range pasted {
			if p.line.MatchString(text) {
				return &Error{Name: r.name, Line: i + 1, Cause: errors.New(p.cause)}
			}
		}
	}
	return nil
}

// countSeparators counts all that can begin an entry of a list or a mapping, also in quotes.
func countSeparators(text string) (count int) {
	for _, separator := range []string{"\n", "\u0085", "\u2028", "\u2029", ",", "[", "{", "- ", "-\t", "? ", "?\t"} {
		count += strings.Count(text, separator)
	}
	return count
}

// syntaxError quotes none of the text, which may have a secret.
func (r *reader) syntaxError(source *lineReader, err error) error {
	text := source.text
	var ignored json.RawMessage
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), &ignored)); ok && strings.HasPrefix(strings.TrimSpace(text), "{") {
		return &Error{Name: r.name, Line: 1 + strings.Count(text[:syntax.Offset-1], "\n"), Cause: fmt.Errorf("this is not JSON: %w", syntax)}
	}
	problem := problemOf(err)
	line := source.lineOf(err)
	remedy := `indent the keys of one level alike, and put a value in quotes if it has ": " or begins with a symbol`
	switch {
	case strings.HasPrefix(problem, "unknown anchor"):
		problem = `a leading "*" names an anchor, and there is no such one`
		remedy = "put the value in quotes"
	case strings.HasPrefix(problem, "exceeded max depth"):
		remedy = "a task file needs only a few levels"
	case strings.HasPrefix(problem, "control characters"):
		remedy = `save the file as UTF-8, and write such a character as an escape in double quotes`
	case strings.HasPrefix(strings.TrimLeft(string(r.lines[line-1]), " "), "\t"):
		problem = "it is indented with a tab"
		remedy = "use spaces"
	case strings.Contains(problem, "escape") || strings.Contains(problem, "hexdecimal"):
		remedy = `put text that has "\" in single quotes`
	case strings.Contains(problem, "end of stream"):
		remedy = "close the quote"
	}
	return &Error{Name: r.name, Line: line, Cause: fmt.Errorf("this is not YAML: %s; %s", problem, remedy)}
}
