//go:build linux

package sessionapi

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

// A helper that is running keeps its version through an upgrade.
func TestAMessageOfVersion1IsRead(t *testing.T) {
	const whole = "\x20" + "\x01\x02\x00\x00\x00\x00\x00\x00" + "\x50\x00\x18\x00" + "\x07\x00\x00\x00" + "\x02\x00\x00\x00" + "hi"
	ours, theirs := net.Pipe()
	go func() {
		_, _ = io.WriteString(theirs, whole+whole[:len(whole)-1])
		_ = theirs.Close()
	}()
	conn := &Conn{Conn: ours}
	message, err := conn.Receive()
	require.NoError(t, err)
	require.Equal(t, runtime.SessionMessage{
		Kind: runtime.SessionStdout, Offset: 513, Size: runtime.TerminalSize{Width: 80, Height: 24}, ExitCode: 7, Data: []byte("hi"),
	}, message)
	_, err = conn.Receive()
	require.ErrorIs(t, err, io.ErrUnexpectedEOF, "its sender died in the middle of it")
}
