package keeperapi

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

// FuzzReplies answers a daemon with any bytes. Its call returns, and the connection ends.
func FuzzReplies(f *testing.F) {
	f.Add([]byte(`{"seq":1,"version":1}{"seq":1}{"ended":"u"}`))
	f.Add([]byte(`{"seq":1,"error":"e","class":"not-found"}{"seq":`))
	f.Fuzz(func(t *testing.T, sent []byte) {
		c := NewClient(cannedKeeper{bytes.NewReader(sent), io.Discard}, func(id runtime.ID) { require.NotEmpty(t, id) })
		_, _ = c.Hello(t.Context())
		<-c.Done()
		_, err := c.Hello(t.Context())
		require.ErrorIs(t, err, ErrDisconnected)
	})
}

// cannedKeeper sends its bytes whatever it is asked, and then hangs up.
type cannedKeeper struct {
	io.Reader
	io.Writer
}

func (cannedKeeper) Close() error { return nil }
