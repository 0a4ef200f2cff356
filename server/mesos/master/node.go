package master

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"tasklet/api/client"
	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/model"
	"tasklet/server/resources"
)

const (
	// pollEvery is for what others do on a node. Our own launches and ends prompt a poll.
	pollEvery        = time.Second
	redialEvery      = 500 * time.Millisecond
	handshakeTimeout = 5 * time.Second
)

// node is one taskletd, connected or not.
type node struct {
	endpoint string
	// port is the shim's for the node's own endpoints.
	port int
	// poll asks for a poll ahead of its time. tried is closed after the first attempt to connect.
	poll  chan struct{}
	tried chan struct{}

	// session is nil while the node is away.
	session  *session
	lastSeen time.Time
	// unreachable is when it had been away for too long.
	unreachable time.Time
	// info is its last answer, and nil until it has been reached.
	info *pb.Node
	// free has what is reserved under its reservation, and total and used do not.
	total, used, free resources.List
	reserved          resources.List
	address           net.TCPAddr
	// foreign has the frameworks on it that are no shim's.
	foreign map[string]bool

	// current is true if free was asked for after every launch had been answered. Offers are made
	// only then. The shim never adds to free or gives anything back to it; it only asks the node
	// again. So no resource can be freed twice (MESOS-711).
	current bool
	// launching counts the launches and operations that have no answer yet, and launched all so far.
	launching, launched int
	offers              map[*offer]bool
}

// session is one connection to one boot of a node. Any failure ends it.
type session struct {
	*client.Client
	ctx        context.Context
	end        context.CancelCauseFunc
	id, bootID string
	timeout    time.Duration
}

func newNode(endpoint string) *node {
	return &node{endpoint: endpoint, poll: make(chan struct{}, 1), tried: make(chan struct{}), lastSeen: time.Now(), offers: map[*offer]bool{}}
}

// call gives an RPC of the session its deadline.
func call[Request, Response any](s *session, rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
	defer cancel()
	return rpc(ctx, request)
}

// watch connects to a node again and again, until ctx ends.
func (m *Master) watch(ctx context.Context, n *node) {
	tried := sync.OnceFunc(func() { close(n.tried) })
	var logged string // A node that stays away for one cause is logged once.
	for {
		err := m.runSession(ctx, n, func() {
			tried()
			logged = ""
		})
		tried()
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			slog.Warn("a node is away", "node", n.endpoint, "error", err)
		}
		if !wait.Sleep(ctx, redialEvery) {
			return
		}
	}
}

// runSession connects to a node and polls it until a call fails. It then rescinds the offers of the
// node, and returns why the session ended.
func (m *Master) runSession(ctx context.Context, n *node, connected func()) error {
	c, err := m.config.Connect(n.endpoint)
	if err != nil {
		return err
	}
	defer c.Close()
	s := &session{Client: c, timeout: m.config.NodeTimeout}
	s.ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	if err := m.handshake(s, n); err != nil {
		return err
	}
	connected()
	m.background.Go(func() {
		m.syncFrameworks(s, n)
		for wait.Sleep(s.ctx, syncFrameworksEvery) {
			m.syncFrameworks(s, n)
		}
	})
	for {
		if err := m.pollResources(s, n); err != nil {
			s.end(err)
		}
		if !wait.Woken(s.ctx, n.poll, pollEvery) {
			break
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	n.session = nil
	n.current = false
	for o := range n.offers {
		m.rescind(o)
	}
	return context.Cause(s.ctx)
}

// handshake learns the node's ID and its frameworks, and then makes the session the node's current
// one, which the workers use.
func (m *Master) handshake(s *session, n *node) error {
	ctx, cancel := context.WithTimeout(s.ctx, min(handshakeTimeout, s.timeout))
	defer cancel()
	var remote peer.Peer
	got, err := s.GetNode(ctx, &pb.GetNodeRequest{}, grpc.Peer(&remote))
	if err != nil {
		return err
	}
	listed, err := s.ListFrameworks(ctx, &pb.ListFrameworksRequest{})
	if err != nil {
		return err
	}
	s.id = got.GetNode().GetId()
	s.bootID = got.GetNode().GetBootId()

	m.mu.Lock()
	defer m.mu.Unlock()
	if duplicate := m.nodeOf(s.id); duplicate != nil && duplicate != n && duplicate.session != nil {
		return fmt.Errorf("it has the same ID as %s; name each node once, and do not copy a data directory between nodes", duplicate.endpoint)
	}
	wasListed := n.isListed()
	earlierID := n.info.GetId()
	if err := n.observe(got.GetNode()); err != nil {
		return err
	}
	n.address = net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	if address, isTCP := remote.Addr.(*net.TCPAddr); isTCP {
		n.address = *address
	}
	m.recoverFrameworks(n, listed.GetFrameworks())
	n.session = s
	n.unreachable = time.Time{}
	if wasListed && earlierID != s.id {
		m.tellAgentRemoved(earlierID)
	}
	if !wasListed || earlierID != s.id {
		m.tellAgentAdded(n)
	}
	for _, f := range m.frameworks {
		wait.Signal(f.links[n].wake)
		m.retryQueries(f)
	}
	slog.Info("a node is connected", "node", n.endpoint, "id", s.id, "boot", s.bootID)
	return nil
}

// pollResources asks what is free, and offers it.
//
// The lock is not held during the call. If a launch is under way at its start, or begins before its
// end, the answer may or may not count that launch. Such an answer is not offered, and the launch's
// end asks for another poll.
func (m *Master) pollResources(s *session, n *node) error {
	m.mu.Lock()
	quiet := n.launching == 0
	launched := n.launched
	m.mu.Unlock()
	got, err := call(s, s.GetNode, &pb.GetNodeRequest{})
	if err != nil {
		return err
	} else if got.GetNode().GetId() != s.id || got.GetNode().GetBootId() != s.bootID {
		return errors.New("it has a new ID or boot ID")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := n.observe(got.GetNode()); err != nil {
		return err
	}
	n.current = quiet && launched == n.launched
	m.observeOperations(n)
	m.rescindExcess(n)
	m.allocate(n)
	return nil
}

func (n *node) observe(info *pb.Node) error {
	total, totalErr := resources.FromProto(info.GetTotal())
	free, freeErr := resources.FromProto(info.GetFree())
	reserved, reservedErr := resources.FromReservedProto(info.GetReservations().GetTotal())
	freeReserved, freeReservedErr := resources.FromReservedProto(info.GetReservations().GetFree())
	if err := errors.Join(totalErr, freeErr, reservedErr, freeReservedErr); err != nil {
		return err
	}
	n.info = info
	n.total = total
	n.reserved = reserved
	n.free = resources.Add(free, freeReserved)
	n.used = total.Minus(n.free.Plain())
	n.lastSeen = time.Now()
	return nil
}

// everything is the node's total with each part under its reservation.
func (n *node) everything() resources.List {
	return model.Reservations{Reserved: n.reserved}.Total(n.total)
}

// isListed is true of a node that has been reached, and is not unreachable.
func (n *node) isListed() bool { return n.info != nil && n.unreachable.IsZero() }

func (n *node) isActive() bool { return n.session != nil && n.info.GetDrain() == nil }

// beginChange notes a launch or an operation, which the node's last report of what is free does not count.
// No offer is made of the node until a poll that began after it was answered.
func (n *node) beginChange() {
	n.launching++
	n.launched++
	n.current = false
}

// endChange notes an answer. After the last one it asks for a poll, so that offers can resume.
func (n *node) endChange() {
	if n.launching--; n.launching == 0 {
		wait.Signal(n.poll)
	}
}

// nodeOf prefers a node that is connected, as after a change of address.
func (m *Master) nodeOf(id string) (found *node) {
	for _, n := range m.nodes {
		if n.info != nil && n.info.GetId() == id && (found == nil || n.session != nil) {
			found = n
		}
	}
	return found
}

// markUnreachable tells each framework that the node's tasks are unreachable. They are kept, and
// are reported again if the node returns.
func (m *Master) markUnreachable(n *node, now time.Time) {
	slog.Warn("a node is unreachable", "node", n.endpoint)
	if n.isListed() {
		m.tellAgentRemoved(n.info.GetId())
	}
	n.unreachable = now
	for _, f := range m.frameworks {
		l := f.links[n]
		l.lostSince = now
		l.announce = pb.Reason_REASON_AGENT_REREGISTERED
		for _, t := range l.tasks {
			if !t.terminal() {
				l.report(t, pb.Reason_REASON_AGENT_REMOVED)
				l.tellTaskUpdated(t)
			}
		}
		if n.info != nil {
			f.send(&mesos.Event{Type: mesos.Event_FAILURE.Enum(), Failure: &mesos.Event_Failure{AgentId: mesos.NewID(n.info.GetId())}})
		}
		m.retryQueries(f)
	}
}
