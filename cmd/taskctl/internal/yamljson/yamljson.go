// Package yamljson turns JSON into YAML's tree, with its order and line numbers, for taskctl's task
// files and `-o yaml`. The YAML library would refuse some JSON, such as the \ud83d\ude00 that
// Python writes. It writes only to the writer that it is given.
package yamljson

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"tasklet/cmd/taskctl/internal/text"
)

// Write prints as YAML what encoding/json makes of a value.
func Write[T any](out io.Writer, value T) error {
	asJSON, err := json.Marshal(value)
	if err != nil {
		return err
	}
	tree, err := Tree(string(asJSON))
	if err != nil {
		return err
	}
	var document strings.Builder
	encoder := yaml.NewEncoder(&document)
	encoder.SetIndent(2)
	if err := encoder.Encode(tree); err != nil {
		return err
	}
	if err := encoder.Close(); err != nil {
		return err
	}
	// The library leaves some characters that a terminal obeys, such as the bidi
	// overrides. styleOf has put them in double quotes, where YAML reads Go's escapes.
	_, err = io.WriteString(out, text.PrintableLines(document.String()))
	return err
}

// Tree needs valid JSON.
func Tree(text string) (*yaml.Node, error) {
	r := &reader{Decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	r.UseNumber()
	return r.next()
}

type reader struct {
	*json.Decoder
	text         string
	offset, line int
}

func (r *reader) next() (*yaml.Node, error) {
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	end := int(r.InputOffset())
	r.line += strings.Count(r.text[r.offset:end], "\n")
	r.offset = end
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case nil:
		node.Value = "null"
	case string:
		node.Tag = "!!str"
		node.Value = token
		node.Style = styleOf(token)
	case json.Delim:
		node.Kind = yaml.MappingNode
		if token == '[' {
			node.Kind = yaml.SequenceNode
		}
		for r.More() {
			child, err := r.next()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = r.Token()
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, err
}

// styleOf quotes what the library would not, and a reader could take for
// something else: YAML 1.1's no and 22:22, a merge, curly quotes, and lines that begin oddly.
// It also quotes what needs an escape.
func styleOf(text string) yaml.Style {
	switch strings.ToLower(text) {
	case "y", "n", "yes", "no", "on", "off", "<<", "=":
		return yaml.DoubleQuotedStyle
	}
	if strings.Trim(text, "0123456789:._+-") == "" || strings.TrimSpace(text[:1]) == "" || strings.ContainsAny(text, "“‘„") ||
		strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		return yaml.DoubleQuotedStyle
	}
	return 0
}
