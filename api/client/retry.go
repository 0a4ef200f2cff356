package client

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

const (
	minPause = 5 * time.Millisecond
	maxPause = 200 * time.Millisecond
	// steady is how long a call must have been served for its end to count as a
	// new outage, and not as more of the last.
	steady = time.Second
)

// retry repeats attempt while the daemon is unavailable, until one outage has lasted longer than
// the client's patience. attempt fills in the peer if it got as far as the daemon.
func (c *Client) retry(ctx context.Context, attempt func(*peer.Peer) error) error {
	var outage time.Time
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		var daemon peer.Peer
		began := time.Now()
		err := attempt(&daemon)
		if daemon.Addr != nil {
			c.reached.Store(true)
		}
		if status.Code(err) != codes.Unavailable {
			return err
		}
		// A stream may outlive many restarts, and each of them gets the whole patience. A daemon
		// that accepts a call and fails it at once is still in the same outage.
		if outage.IsZero() || daemon.Addr != nil && time.Since(began) >= steady {
			outage = time.Now()
			pause = minPause
		}
		patience := c.options.FirstPatience
		if c.reached.Load() {
			patience = c.options.Patience
		}
		if time.Since(outage) >= patience {
			return err
		}
		select {
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-time.After(pause):
		}
	}
}
