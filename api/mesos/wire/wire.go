// Package wire has the two encodings of the Mesos v1 scheduler API, for tasklet-mesos and for
// schedulers. It is pure.
package wire

import (
	"errors"
	"regexp"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"tasklet/api/footprint"
)

// Where calls go, and the header that ties them to a subscription.
const (
	Path           = "/api/v1/scheduler"
	StreamIDHeader = "Mesos-Stream-Id"
)

// Encoding is a media type.
type Encoding string

// The encodings.
const (
	JSON     Encoding = "application/json"
	Protobuf Encoding = "application/x-protobuf"
)

// Marshal fails if a required field is unset.
func (e Encoding) Marshal(m proto.Message) ([]byte, error) {
	if e == Protobuf {
		return proto.Marshal(m)
	}
	if err := proto.CheckInitialized(m); err != nil {
		return nil, err
	}
	return appendObject(nil, m.ProtoReflect()), nil
}

// Footprint estimates the memory that Unmarshal would take, and fails if that is
// over limit. Call it first for whatever comes from outside.
func (e Encoding) Footprint(data []byte, m proto.Message, limit int64) (int64, error) {
	if e == Protobuf {
		return footprint.OfProtobuf(data, m.ProtoReflect().Descriptor(), limit)
	}
	return footprint.OfJSON(data, limit)
}

// Unmarshal passes over unknown fields, as Mesos does. No error quotes a value.
func (e Encoding) Unmarshal(data []byte, m proto.Message) error {
	if e == Protobuf {
		return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, m)
	}
	options := protojson.UnmarshalOptions{DiscardUnknown: true, AllowPartial: true}
	err := options.Unmarshal(data, m)
	if err != nil {
		// Most calls are strict JSON, and are spared this second reading.
		if tight, tightenErr := tighten(data, m.ProtoReflect().Descriptor()); tightenErr == nil {
			err = options.Unmarshal(tight, m)
		}
	}
	if err != nil {
		return withoutValue(err)
	}
	return proto.CheckInitialized(m)
}

// jsonFault matches the place and the kind of a fault in protojson's words, up
// to where it would quote the input.
var jsonFault = regexp.MustCompile(`\(line \d+:\d+\)(: (invalid value for \w+ field \w+|invalid value|unexpected token|duplicate field|invalid UTF-8))?`)

// withoutValue drops the text that protojson quotes, which may be a secret or a signed URL.
func withoutValue(err error) error {
	fault := jsonFault.FindString(err.Error())
	if fault == "" {
		return errors.New("the JSON is not complete")
	}
	return errors.New("bad JSON " + fault)
}
