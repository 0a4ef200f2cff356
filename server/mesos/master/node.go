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
	"tasklet/server/resources"
)

const (
	// pollEvery is for what others do on a node. Our own launches and ends prompt a poll.
	pollEvery    = time.Second
	redialEvery  = 500 * time.Millisecond
	greetTimeout = 5 * time.Second
)

type node struct {
	endpoint string
	poll     chan struct{}
	tried    chan struct{}

	// session is nil while the node is away.
	session *session
	heard   time.Time
	// unreachable is when it had been away for too long.
	unreachable time.Time
	// info is its last answer, and nil until it has been reached.
	info              *pb.Node
	total, used, free resources.List
	address           net.TCPAddr
	// foreign has the frameworks on it that are no shim's.
	foreign map[string]bool

	// Offers are made only from a `free` that is current: asked for after every
	// launch was answered. Nothing is ever added to it or given back, so nothing
	// can be freed twice (MESOS-711).
	current bool
	// launching counts the launches that have no answer yet, and launched all so far.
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
	return &node{endpoint: endpoint, poll: make(chan struct{}, 1), tried: make(chan struct{}), heard: time.Now(), offers: map[*offer]bool{}}
}

// call gives an RPC of the session its deadline.
func call[Request, Response any](s *session, rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
	defer cancel()
	return rpc(ctx, request)
}

func (m *Master) watch(ctx context.Context, n *node) {
	tried := sync.OnceFunc(func() { close(n.tried) })
	for logged := ""; ; {
		err := m.visit(ctx, n, func() { tried(); logged = "" })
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

// visit lasts for one session, and returns why that ended.
func (m *Master) visit(ctx context.Context, n *node, connected func()) error {
	c, err := m.dial(n.endpoint)
	if err != nil {
		return err
	}
	defer c.Close()
	s := &session{Client: c, timeout: m.config.NodeTimeout}
	s.ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	if err := m.greet(s, n); err != nil {
		return err
	}
	connected()
	m.background.Go(func() {
		for m.sweep(s, n); wait.Sleep(s.ctx, sweepEvery); {
			m.sweep(s, n)
		}
	})
	for ok := true; ok; ok = wait.Woken(s.ctx, n.poll, pollEvery) {
		if err := m.measure(s, n); err != nil {
			s.end(err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	n.session, n.current = nil, false
	for o := range n.offers {
		m.rescind(o)
	}
	return context.Cause(s.ctx)
}

func (m *Master) greet(s *session, n *node) error {
	ctx, cancel := context.WithTimeout(s.ctx, min(greetTimeout, s.timeout))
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
	s.id, s.bootID = got.GetNode().GetId(), got.GetNode().GetBootId()

	m.mu.Lock()
	defer m.mu.Unlock()
	if twin := m.nodeOf(s.id); twin != nil && twin != n && twin.session != nil {
		return fmt.Errorf("it has the same ID as %s; name each node once, and do not copy a data folder between nodes", twin.endpoint)
	}
	if err := n.observe(got.GetNode()); err != nil {
		return err
	}
	n.address = net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	if address, isTCP := remote.Addr.(*net.TCPAddr); isTCP {
		n.address = *address
	}
	m.learn(n, listed.GetFrameworks())
	n.session, n.unreachable = s, time.Time{}
	for _, f := range m.frameworks {
		wait.Signal(f.links[n].wake)
		m.answer(f)
	}
	slog.Info("a node is connected", "node", n.endpoint, "id", s.id, "boot", s.bootID)
	return nil
}

// measure asks what is free, and offers it.
func (m *Master) measure(s *session, n *node) error {
	m.mu.Lock()
	quiet, launched := n.launching == 0, n.launched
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
	m.rescindExcess(n)
	m.allocate(n)
	return nil
}

func (n *node) observe(info *pb.Node) error {
	total, totalErr := resources.FromProto(info.GetTotal())
	free, freeErr := resources.FromProto(info.GetFree())
	if err := errors.Join(totalErr, freeErr); err != nil {
		return err
	}
	n.info, n.total, n.used, n.free, n.heard = info, total, total.Minus(free), free, time.Now()
	return nil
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

func (m *Master) markUnreachable(n *node, now time.Time) {
	slog.Warn("a node is unreachable", "node", n.endpoint)
	n.unreachable = now
	for _, f := range m.frameworks {
		l := f.links[n]
		l.lostSince, l.announce = now, pb.Reason_REASON_AGENT_REREGISTERED
		for _, t := range l.tasks {
			if !t.over() {
				l.report(t, pb.Reason_REASON_AGENT_REMOVED)
			}
		}
		if n.info != nil {
			f.send(&mesos.Event{Type: mesos.Event_FAILURE.Enum(), Failure: &mesos.Event_Failure{AgentId: mesos.NewID(n.info.GetId())}})
		}
		m.answer(f)
	}
}
