package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// tightener rewrites what Mesos's own JSON parser takes and protojson does not: a boolean in
// quotes, a fraction for an integer, and a lone value for a list. All else stays byte for byte.
type tightener struct {
	in     []byte
	tokens *json.Decoder
	out    []byte
	// copied is how much of in has been dealt with.
	copied int
	depth  int
}

// maxDepth is above that of any call.
const maxDepth = 64

func tighten(data []byte, kind protoreflect.MessageDescriptor) ([]byte, error) {
	t := tightener{in: data, tokens: json.NewDecoder(bytes.NewReader(data))}
	t.tokens.UseNumber()
	if token, err := t.tokens.Token(); err != nil || token != json.Delim('{') {
		return nil, errors.New("not an object")
	}
	if err := t.members(func(name string) protoreflect.FieldDescriptor { return fieldNamed(kind, name) }); err != nil {
		return nil, err
	}
	return append(t.out, data[t.copied:]...), nil
}

func fieldNamed(kind protoreflect.MessageDescriptor, name string) protoreflect.FieldDescriptor {
	if kind == nil {
		return nil
	}
	if field := kind.Fields().ByTextName(name); field != nil {
		return field
	}
	return kind.Fields().ByJSONName(name)
}

// members reads an object from after its opening brace. fieldOf gives nil for an unknown key.
func (t *tightener) members(fieldOf func(key string) protoreflect.FieldDescriptor) error {
	for t.tokens.More() {
		key, err := t.tokens.Token()
		if err != nil {
			return err
		}
		name, _ := key.(string)
		if err := t.value(fieldOf(name), false); err != nil {
			return err
		}
	}
	_, err := t.tokens.Token()
	return err
}

func (t *tightener) value(field protoreflect.FieldDescriptor, inList bool) error {
	if t.depth++; t.depth > maxDepth {
		return errors.New("nested too deeply")
	}
	defer func() { t.depth-- }()
	// The decoder stands before the colon or comma that precedes the value.
	start := len(t.in) - len(bytes.TrimLeft(t.in[t.offset():], ":, \t\r\n"))
	token, err := t.tokens.Token()
	if err != nil {
		return err
	}
	lone := field != nil && field.IsList() && !inList && token != nil && token != json.Delim('[')
	if lone {
		t.replace(start, start, "[")
	}
	switch token {
	case json.Delim('{'):
		err = t.object(field)
	case json.Delim('['):
		err = t.list(field)
	default:
		if text, changed := tightScalar(field, token); changed {
			t.replace(start, t.offset(), text)
		}
	}
	if lone {
		t.replace(t.offset(), t.offset(), "]")
	}
	return err
}

func (t *tightener) object(field protoreflect.FieldDescriptor) error {
	return t.members(func(name string) protoreflect.FieldDescriptor {
		switch {
		case field == nil:
			return nil
		case field.IsMap():
			return field.MapValue()
		default:
			return fieldNamed(field.Message(), name)
		}
	})
}

func (t *tightener) list(field protoreflect.FieldDescriptor) error {
	for t.tokens.More() {
		if err := t.value(field, true); err != nil {
			return err
		}
	}
	_, err := t.tokens.Token()
	return err
}

func (t *tightener) offset() int { return int(t.tokens.InputOffset()) }

func (t *tightener) replace(start, end int, text string) {
	t.out = append(append(t.out, t.in[t.copied:start]...), text...)
	t.copied = end
}

func tightScalar(field protoreflect.FieldDescriptor, token json.Token) (text string, changed bool) {
	if field == nil {
		return "", false
	}
	switch field.Kind() {
	case protoreflect.BoolKind:
		return fmt.Sprint(token), token == "true" || token == "false"
	case protoreflect.Int32Kind, protoreflect.Int64Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind:
		// An integer stays as it is, since a float could not hold it exactly. Mesos cuts a fraction off.
		text = fmt.Sprint(token)
		number, err := strconv.ParseFloat(text, 64)
		return strconv.FormatInt(int64(number), 10), err == nil && strings.ContainsAny(text, ".eE") && math.Abs(number) < math.MaxInt64
	default:
		return "", false
	}
}
