package keeper

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

// recording is a peer that sends its bytes, and then hangs up.
type recording struct{ io.Reader }

func (recording) Write(sent []byte) (int, error) { return len(sent), nil }
func (recording) Close() error                   { return nil }

// FuzzServe sends a keeper any bytes. It ends the session, keeps nothing of it,
// and runs the unit at most once.
func FuzzServe(f *testing.F) {
	for _, requests := range []string{
		`{"seq":1,"op":"hello"}{"op":"upgrade","program":"/k"}{"op":"ids"}`,
		`{"op":"start","unit":"U","plan":{}}{"op":"start","unit":"U"}{"op":"adopt","unit":"U"}`,
		`{"op":"reserve","unit":"U"}{"op":"start","unit":"U","pid":7}{"op":"abort","unit":"U","reason":"r"}`,
		`{"op":"get","unit":"U","key":"notes"}{"op":"put","unit":"U","key":"notes","value":"AA=="}{"op":"make","unit":"../U"}`,
		`{"op":"reserve","unit":"U"}{"op":"sta`,
	} {
		f.Add([]byte(strings.ReplaceAll(requests, "U", string(unit))))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		host, table := &fakeHost{}, record.Table{Store: record.NewMemory(nil)}
		require.NoError(t, table.Create(runtime.Definition{ID: unit, Kind: runtime.KindTask}, ""))
		k, err := New(keepsRecords{table.Store}, host)
		require.NoError(t, err)
		k.Serve(recording{bytes.NewReader(sent)})

		daemons, _ := k.Activity()
		require.Zero(t, daemons)
		require.LessOrEqual(t, host.runs.Load(), int32(1))
		ids, err := table.Store.IDs()
		require.NoError(t, err)
		require.Equal(t, []runtime.ID{unit}, ids)
	})
}

// keepsRecords has one unit for good: a record that is made anew may run anew.
type keepsRecords struct{ record.Store }

func (keepsRecords) Make(runtime.ID) error   { return nil }
func (keepsRecords) Remove(runtime.ID) error { return nil }
