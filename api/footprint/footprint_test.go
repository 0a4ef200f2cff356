package footprint

import (
	"bytes"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
)

const (
	count   = 100_000
	noLimit = 1 << 40
)

func field(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

// heldBy measures the memory that a message holds once decode has filled it.
func heldBy(m proto.Message, decode func() error) (int64, error) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	err := decode()
	runtime.GC()
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(m)
	return int64(after.HeapAlloc) - int64(before.HeapAlloc), err
}

func TestTheEstimateIsAboveTheTruth(t *testing.T) {
	for name, test := range map[string]struct {
		m    proto.Message
		data []byte
	}{
		"tasks":          {&mesos.TaskGroupInfo{}, bytes.Repeat(field(1, nil), count)},
		"specs":          {&pb.TaskGroup{}, bytes.Repeat(field(1, nil), count)},
		"strings":        {&pb.Command{}, bytes.Repeat(field(2, []byte("a")), count)},
		"packed numbers": {&pb.FrameworkSpec{}, field(5, make([]byte, count))},
	} {
		kind := test.m.ProtoReflect().Descriptor()
		estimate, err := OfProtobuf(test.data, kind, noLimit)
		require.NoError(t, err, name)
		held, err := heldBy(test.m, func() error { return proto.UnmarshalOptions{AllowPartial: true}.Unmarshal(test.data, test.m) })
		require.NoError(t, err, name)
		require.Less(t, held, estimate, name)
		_, err = OfProtobuf(test.data, kind, estimate-1)
		require.ErrorIs(t, err, ErrTooLarge, name)
	}

	for _, list := range []string{`"resources": [` + strings.Repeat(`{},`, count) + `{}]`, `"command": {"arguments": [` + strings.Repeat(`"a",`, count) + `""]}`} {
		data := []byte("{" + list + "}")
		estimate, err := OfJSON(data, noLimit)
		require.NoError(t, err)
		m := &mesos.TaskInfo{}
		held, err := heldBy(m, func() error { return protojson.UnmarshalOptions{AllowPartial: true}.Unmarshal(data, m) })
		require.NoError(t, err)
		require.Less(t, held, estimate)
		_, err = OfJSON(data, estimate-1)
		require.ErrorIs(t, err, ErrTooLarge)
	}
}

func TestTextIsNotTakenForStructure(t *testing.T) {
	text := strings.Repeat(`{[,\"\\`, count)
	estimate, err := OfJSON([]byte(`{"name": "`+text+`"}`), noLimit)
	require.NoError(t, err)
	require.Less(t, estimate, int64(3*len(text)))

	_, err = OfJSON([]byte(`["\\",`+strings.Repeat("{},", count)), 1<<20)
	require.ErrorIs(t, err, ErrTooLarge, "an escaped backslash hides nothing")
}

func TestNestingIsBounded(t *testing.T) {
	_, err := OfJSON([]byte(strings.Repeat("]", 100)+strings.Repeat("[", 65)), noLimit)
	require.ErrorIs(t, err, errTooDeep)

	var nested []byte
	for range 32 {
		nested = field(6, field(1, nested))
	}
	kind := (&structpb.Value{}).ProtoReflect().Descriptor()
	_, err = OfProtobuf(nested, kind, noLimit)
	require.ErrorIs(t, err, errTooDeep)
	_, err = OfProtobuf(bytes.Repeat(protowire.AppendTag(nil, 99, protowire.StartGroupType), count), kind, noLimit)
	require.ErrorIs(t, err, errMalformed)
}

// Whatever is accepted is within the limit, and nothing panics.
func FuzzFootprint(f *testing.F) {
	for _, seed := range []string{"", "\x10\x03\x22\x02\x12\x00", "\x22\xff", `{"a": ["\`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 2000
		if estimate, err := OfProtobuf(data, (&mesos.Call{}).ProtoReflect().Descriptor(), limit); err == nil {
			require.LessOrEqual(t, estimate, int64(limit))
		}
		if estimate, err := OfJSON(data, limit); err == nil {
			require.LessOrEqual(t, estimate, int64(limit))
		}
	})
}
