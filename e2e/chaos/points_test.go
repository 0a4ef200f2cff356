//go:build linux

package chaos

import (
	"encoding/json"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime/crashpoint"
)

// points is the other end of the programs' crash points.
type points struct {
	t      *testing.T
	socket string
}

func newPoints(t *testing.T, programs string) *points {
	return &points{t, filepath.Join(programs, crashpoint.Socket)}
}

// watch calls visit for each point, one at a time, while its program waits.
func (p *points) watch(visit func(crashpoint.Point)) (stop func()) {
	var turn sync.Mutex
	return p.listen(func(point crashpoint.Point) {
		turn.Lock()
		defer turn.Unlock()
		visit(point)
	})
}

// listen is watch for many points at once.
func (p *points) listen(visit func(crashpoint.Point)) (stop func()) {
	listener, err := net.Listen("unix", p.socket)
	require.NoError(p.t, err)
	var visits sync.WaitGroup
	visits.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			visits.Go(func() {
				defer conn.Close()
				var point crashpoint.Point
				if json.NewDecoder(conn).Decode(&point) == nil {
					visit(point)
				}
			})
		}
	})
	return sync.OnceFunc(func() {
		_ = listener.Close()
		visits.Wait()
	})
}

// trap holds a program at the first point that is wanted, and all others at their next, until it is disarmed.
func (p *points) trap(wanted func(crashpoint.Point) bool) (sprung <-chan crashpoint.Point, disarm func()) {
	return catch(p.watch, wanted)
}

// hold is trap that lets all else go on.
func (p *points) hold(wanted func(crashpoint.Point) bool) (sprung <-chan crashpoint.Point, disarm func()) {
	return catch(p.listen, wanted)
}

func catch(listen func(func(crashpoint.Point)) func(), wanted func(crashpoint.Point) bool) (sprung <-chan crashpoint.Point, disarm func()) {
	caught, release := make(chan crashpoint.Point, 1), make(chan struct{})
	var done atomic.Bool
	stop := listen(func(point crashpoint.Point) {
		if !done.Load() && wanted(point) && !done.Swap(true) {
			caught <- point
			<-release
		}
	})
	return caught, sync.OnceFunc(func() {
		close(release)
		stop()
	})
}
