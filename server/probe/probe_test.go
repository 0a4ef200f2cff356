package probe_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/probe"
)

// hungTask takes one connection, and never answers.
type hungTask struct {
	runtime.Sessions
	conn net.Conn
}

func (h hungTask) Connect(context.Context, runtime.ID, netip.AddrPort) (net.Conn, error) {
	return h.conn, nil
}

func TestATryThatTimesOutLeavesNoConnection(t *testing.T) {
	for scheme, https := range map[string]bool{"http": false, "https": true} {
		t.Run(scheme, func(t *testing.T) {
			ours, theirs := net.Pipe()
			defer theirs.Close()
			require.NoError(t, theirs.SetDeadline(time.Now().Add(20*time.Second)))
			try, err := probe.Target{Sessions: hungTask{conn: ours}}.Run(t.Context(), &pb.Check{
				Probe: &pb.Check_Http{Http: &pb.HttpProbe{Port: 1, Https: https}}, Timeout: durationpb.New(200 * time.Millisecond),
			})
			require.NoError(t, err)
			require.False(t, try.Result.Answered)
			require.Equal(t, "timed out after 200ms", try.How)
			_, err = io.Copy(io.Discard, theirs)
			require.NoError(t, err, "the connection is still open")
		})
	}
}
