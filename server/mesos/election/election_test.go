package election_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	"tasklet/server/mesos/election"
	"tasklet/server/servertest"
)

// shim contends at three nodes, any of which it can be cut off from.
type shim struct {
	*election.Election
	kill context.CancelFunc

	mu          sync.Mutex
	cut         map[int]bool
	connections map[int]net.Conn
}

func start(t *testing.T, address string, nodes []*servertest.Node) *shim {
	ctx, kill := context.WithCancel(t.Context())
	s := &shim{kill: kill, cut: map[int]bool{}, connections: map[int]net.Conn{}}
	s.Election = election.Start(ctx, election.Config{Address: address, Nodes: []string{"0", "1", "2"}, Dial: func(endpoint string) (*client.Client, error) {
		node, _ := strconv.Atoi(endpoint)
		return client.New(endpoint, client.Options{Patience: time.Nanosecond, Dial: func(ctx context.Context) (conn net.Conn, err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.cut[node] {
				return nil, errors.New("cut off")
			}
			s.connections[node], err = nodes[node].Dial(ctx)
			return s.connections[node], err
		}})
	}})
	t.Cleanup(func() { time.Sleep(time.Minute) }) // in which its goroutines end
	time.Sleep(time.Second)
	return s
}

func (s *shim) cutOffFrom(nodes ...int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.cut)
	for _, node := range nodes {
		s.cut[node] = true
		_ = s.connections[node].Close()
	}
}

func (s *shim) requireLeader(t *testing.T, address string, confirmed bool) {
	t.Helper()
	leader, _ := s.Leader()
	require.Equal(t, address, leader)
	require.Equal(t, confirmed, s.Confirmed())
}

func withNodes(t *testing.T, test func(t *testing.T, nodes []*servertest.Node)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, []*servertest.Node{servertest.NewNode(t).Start(), servertest.NewNode(t).Start(), servertest.NewNode(t).Start()})
	})
}

const settle = 10 * time.Second

func TestTheOldestStandbyTakesOverAndKeepsTheLead(t *testing.T) {
	withNodes(t, func(t *testing.T, nodes []*servertest.Node) {
		a, c, b := start(t, "a", nodes), start(t, "c", nodes), start(t, "b", nodes)
		a.requireLeader(t, "a", true)
		b.requireLeader(t, "a", false)
		a.kill()
		time.Sleep(settle)
		c.requireLeader(t, "c", true)
		b.requireLeader(t, "c", false)
		start(t, "a", nodes).requireLeader(t, "c", false)
	})
}

func TestARestartOfEveryNodeChangesNoLead(t *testing.T) {
	withNodes(t, func(t *testing.T, nodes []*servertest.Node) {
		a, b := start(t, "a", nodes), start(t, "b", nodes)
		a.cutOffFrom(0, 1, 2) // so that the standby is the first to be back
		for _, node := range nodes {
			node.Restart()
		}
		time.Sleep(2 * time.Second)
		_, leads := b.Leader()
		require.False(t, leads)
		a.cutOffFrom()
		time.Sleep(settle)
		b.requireLeader(t, "a", false)
	})
}

func TestOnlyOneSideOfAPartitionMayTearFrameworksDown(t *testing.T) {
	withNodes(t, func(t *testing.T, nodes []*servertest.Node) {
		a := start(t, "a", nodes)
		a.cutOffFrom(1, 2)
		time.Sleep(settle)
		a.requireLeader(t, "a", true) // By itself it needs no majority.
		a.cutOffFrom()

		b := start(t, "b", nodes)
		time.Sleep(settle)
		a.cutOffFrom(1, 2)
		b.cutOffFrom(0)
		time.Sleep(settle)
		a.requireLeader(t, "a", false)
		b.requireLeader(t, "b", true)
		b.cutOffFrom()
		time.Sleep(settle)
		b.requireLeader(t, "a", false)
	})
}
