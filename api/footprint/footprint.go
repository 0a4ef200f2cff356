// Package footprint estimates the memory that a message will take once it is decoded, without
// decoding it. A message's size says little about that: two bytes of protobuf, or three of JSON,
// can stand for a whole struct. It is pure, and taskletd and tasklet-mesos use it on what their
// clients send.
package footprint

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// messageBytes is for a struct and the pointer to it, or for an entry of a map.
	messageBytes = 192
	// fieldBytes is for each field of the few structs that are larger than that.
	fieldBytes = 20
	// valueBytes is for a number or a string's header, with the room that a growing list wastes.
	valueBytes = 48
	// maxDepth is several times the depth of any message of our APIs.
	maxDepth = 64
)

// ErrTooLarge is wrapped by the refusal of a message that has too many elements.
var ErrTooLarge = errors.New("the message has too many elements")

var (
	errTooDeep   = fmt.Errorf("the message is nested over %d levels deep", maxDepth)
	errMalformed = errors.New("the message is not valid protobuf")
)

// tally stops a scan as soon as the limit is passed.
type tally struct{ bytes, limit int64 }

func (t *tally) add(bytes int) error {
	t.bytes += int64(bytes)
	if t.bytes > t.limit {
		return fmt.Errorf("%w: decoding it would take over the limit of %d MiB; split it", ErrTooLarge, t.limit>>20)
	}
	return nil
}

// OfProtobuf returns the bytes for a message of the given type, or fails if they are over limit.
func OfProtobuf(data []byte, kind protoreflect.MessageDescriptor, limit int64) (int64, error) {
	t := tally{bytes: int64(len(data)), limit: limit}
	err := t.addMessage(data, kind, 1)
	return t.bytes, err
}

func (t *tally) addMessage(data []byte, kind protoreflect.MessageDescriptor, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	if err := t.add(max(messageBytes, fieldBytes*kind.Fields().Len())); err != nil {
		return err
	}
	for len(data) > 0 {
		number, wireType, tagSize := protowire.ConsumeTag(data)
		// None of our APIs has groups, and even to skip one is to follow its nesting.
		if tagSize < 0 || wireType == protowire.StartGroupType {
			return errMalformed
		}
		data = data[tagSize:]
		valueSize := protowire.ConsumeFieldValue(number, wireType, data)
		if valueSize < 0 {
			return errMalformed
		}
		if err := t.addField(data[:valueSize], wireType, kind.Fields().ByNumber(number), depth); err != nil {
			return err
		}
		data = data[valueSize:]
	}
	return nil
}

// addField takes a nil field for one that is unknown.
func (t *tally) addField(value []byte, wireType protowire.Type, field protoreflect.FieldDescriptor, depth int) error {
	if field == nil || wireType != protowire.BytesType {
		return t.add(valueBytes)
	}
	content, _ := protowire.ConsumeBytes(value)
	switch field.Kind() {
	case protoreflect.MessageKind:
		return t.addMessage(content, field.Message(), depth+1)
	case protoreflect.StringKind, protoreflect.BytesKind:
		return t.add(valueBytes)
	default:
		// These are packed numbers, and each may be as short as one byte.
		return t.add(valueBytes * len(content))
	}
}

// OfJSON is OfProtobuf for JSON. It leaves the syntax to the decoder.
func OfJSON(data []byte, limit int64) (int64, error) {
	// A string is copied once to undo its escapes, and once more to be kept.
	t := tally{bytes: 2 * int64(len(data)), limit: limit}
	depth := 0
	for i := 0; i < len(data); i++ {
		var err error
		switch data[i] {
		case '"':
			i = closingQuote(data, i)
		case '{':
			depth++
			err = t.add(messageBytes)
		case '[':
			depth++
			err = t.add(valueBytes)
		case '}', ']':
			depth = max(depth-1, 0)
		case ',':
			err = t.add(valueBytes)
		}
		if err != nil {
			return 0, err
		} else if depth > maxDepth {
			return 0, errTooDeep
		}
	}
	err := t.add(0)
	return t.bytes, err
}

// closingQuote returns an index past the data if the string never ends.
func closingQuote(data []byte, opening int) int {
	i := opening + 1
	for i < len(data) && data[i] != '"' {
		if data[i] == '\\' {
			i++
		}
		i++
	}
	return i
}
