package taskfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tasklet/cmd/taskctl/internal/text"
	"tasklet/runtime/redact"
)

// value is a part of the document, with what an error must say of it.
type value struct {
	node *yaml.Node
	// key is the path from the top, such as tasks[1].uris[0].value.
	key string
	// line is its key's, or else its own.
	line int
	file *reader
}

// Error is a fault in a task file. Line is 0 and Key empty where there is none.
type Error struct {
	Name, Key string
	Line      int
	Cause     error
}

func (e *Error) Error() string {
	parts := []string{e.Name}
	if e.Line > 0 {
		parts = append(parts, fmt.Sprintf("line %d", e.Line))
	}
	if e.Key != "" {
		parts = append(parts, e.Key)
	}
	return text.Printable(strings.Join(append(parts, e.Cause.Error()), ": "))
}

func (e *Error) Unwrap() error { return e.Cause }

// locate gives an error this value's place, unless it has one.
func (v value) locate(err error) error {
	if _, placed := errors.AsType[*Error](err); err == nil || placed {
		return err
	}
	return &Error{Name: v.file.name, Key: v.key, Line: v.line, Cause: err}
}

func (v value) fail(format string, args ...any) error { return v.locate(fmt.Errorf(format, args...)) }

// child follows an alias. Each step is paid for, so that aliases cannot multiply the work.
func (v value) child(node *yaml.Node, key string, line int) (value, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	child := value{node: node, key: key, line: line, file: v.file}
	if v.file.tagged(node) {
		return child, child.fail(`YAML takes a leading "!" for a tag; put the value in quotes`)
	}
	return child, child.locate(v.file.spend(len(node.Value)))
}

func (v value) isText() bool { return v.node.Kind == yaml.ScalarNode }
func (v value) isList() bool { return v.node.Kind == yaml.SequenceNode }
func (v value) isNull() bool { return v.node.ShortTag() == "!!null" }

// isBlank is true of a key with nothing after it.
func (v value) isBlank() bool { return v.isNull() && v.node.Value == "" }

var curlyQuoted = regexp.MustCompile(`^[“‘„].*[”’“]$`)

// text is a scalar as it was typed, so 1.10, 0755 and no stay as they are.
func (v value) text() (string, error) {
	switch {
	case v.isBlank():
		return "", v.fail(`it has no value; give one ("" is empty text), or leave it out`)
	case v.isList():
		return "", v.fail(`it takes one value, not a list; put text that begins with "[" in quotes`)
	case !v.isText():
		return "", v.fail(`it takes one value, not keys; put text that has ": " or begins with "{" in quotes`)
	case v.node.Style == 0 && v.file.lines != nil && curlyQuoted.MatchString(v.node.Value):
		return "", v.fail(`it is in curly quotes, which would be part of it; use straight ones`)
	case isRedacted(v.node.Value):
		return "", v.fail("it has %s where --dry-run left out part of a URL; put that back", redact.Mark)
	}
	return v.node.Value, nil
}

// items takes a lone value as a list of one.
func (v value) items(most int, read func(value) error) error {
	switch {
	case v.isNull():
		return nil
	case !v.isList():
		return v.locate(read(v))
	case len(v.node.Content) > most:
		return v.fail("it has %d entries, over the limit of %d", len(v.node.Content), most)
	}
	for i, node := range v.node.Content {
		item, err := v.child(node, fmt.Sprintf("%s[%d]", v.key, i), node.Line)
		if err == nil {
			err = read(item)
		}
		if err != nil {
			return item.locate(err)
		}
	}
	return nil
}

type entry struct {
	name string
	value
}

// maxMerges bounds the depth of "<<", which can also name its own mapping.
const maxMerges = 16

// entries lists a mapping, and what it merges with "<<". Names that canonical
// makes the same are one name.
func (v value) entries(canonical func(string) string, merges int) ([]entry, error) {
	switch {
	case v.isNull():
		return nil, nil
	case v.node.Kind != yaml.MappingNode:
		if err := v.file.pastedError(); err != nil {
			return nil, err
		}
		return nil, v.fail(`it takes keys, each written as "key: value" with a space after the colon`)
	case merges > maxMerges:
		return nil, v.fail(`"<<" is nested more than %d deep`, maxMerges)
	}
	var own, merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key, err := v.child(pair[0], v.key, pair[0].Line)
		switch {
		case err != nil:
			return nil, err
		case !key.isText():
			return nil, key.fail(`a key must be text; put a value that begins with "{" or "[" in quotes`)
		case strings.HasPrefix(key.node.Value, "\u00a0"): // which is no indentation, so the key is at another level than it seems
			return nil, key.fail(noBreakSpace)
		}
		e := entry{name: strings.TrimSpace(key.node.Value)}
		if e.value, err = v.child(pair[1], strings.TrimPrefix(fmt.Sprintf("%s.%.80s", v.key, hidePasswords(e.name)), "."), key.line); err != nil {
			return nil, err
		}
		if first, twice := lines[canonical(e.name)]; twice {
			return nil, e.fail("it is given twice, first on line %d", first)
		}
		if key.node.ShortTag() != "!!merge" {
			own = append(own, e)
			lines[canonical(e.name)] = e.line
		} else if err := e.items(maxMerges, func(source value) error {
			source.key = v.key
			more, err := source.entries(canonical, merges+1)
			merged = append(merged, more...)
			return err
		}); err != nil {
			return nil, err
		}
	}
	for _, e := range merged {
		if _, overridden := lines[canonical(e.name)]; !overridden {
			own = append(own, e)
			lines[canonical(e.name)] = e.line
		}
	}
	return own, nil
}

// pairs reads a mapping whose keys are the user's, or a list of NAME=VALUE.
func (v value) pairs(read func(name string, v value) error) error {
	if v.isList() {
		return v.items(maxBytes, func(item value) error {
			text, err := item.text()
			name, given, found := strings.Cut(text, "=")
			if err != nil || !found {
				return errors.New(`write "- NAME=VALUE", or "NAME: VALUE" without the dash`)
			}
			item.node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: given}
			return read(strings.TrimSpace(name), item)
		})
	}
	entries, err := v.entries(func(name string) string { return name }, 0)
	for _, e := range entries {
		if e.isNull() {
			return e.fail(`it has no value; give one, in quotes if it is "" or "null"`)
		} else if err := read(e.name, e.value); err != nil {
			return e.locate(err)
		}
	}
	return err
}

// field is a key of the format.
type field struct {
	key  string
	read func(value) error
}

// fields reads a mapping in the order of known, so each may rely on those before it.
func (v value) fields(known ...field) error {
	entries, err := v.entries(fold, 0)
	if err != nil {
		return err
	}
	given := make([]*entry, len(known))
	keys := make([]string, len(known))
	for i, f := range known {
		keys[i] = fold(f.key)
	}
	for _, e := range entries {
		if i := slices.Index(keys, fold(e.name)); i >= 0 {
			given[i] = &e
		} else if v.key != "" || !strings.HasPrefix(e.name, "x-") { // a place for anchors
			e.key = v.key
			return e.locate(unknownKey(e.name, known))
		}
	}
	for i, e := range given {
		if e == nil || e.isNull() && !e.isBlank() {
			continue
		}
		if err := known[i].read(e.value); err != nil {
			return e.locate(err)
		}
		if err := v.file.afterField(); err != nil {
			return e.locate(err)
		}
	}
	return nil
}

// into returns a field's reader that parses a scalar into target.
func into[T any](target *T, parse func(string) (T, error)) func(value) error {
	return func(v value) error {
		text, err := v.text()
		if err == nil {
			*target, err = parse(text)
		}
		return err
	}
}

// each is into for a list.
func each[T any](target *[]T, parse func(string) (T, error)) func(value) error {
	return func(v value) error {
		return v.items(maxBytes, func(item value) error {
			*target = append(*target, *new(T))
			return into(&(*target)[len(*target)-1], parse)(item)
		})
	}
}

func trimmed(text string) (string, error) { return strings.TrimSpace(text), nil }
