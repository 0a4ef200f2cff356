package master

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
)

const (
	// relistEvery is the time between the listings that repair what a subscription has missed.
	relistEvery = 30 * time.Second
	// refusedPause follows a node's refusal of a framework.
	refusedPause = 5 * time.Second
	// maxCalls bounds the calls that one worker has under way.
	maxCalls = 32
)

// runWorker is the only goroutine that launches, kills or acknowledges for a link. It lasts as long
// as the framework, through any number of the node's sessions.
//
// Its last act is to send the teardown. Sent from elsewhere, a teardown could overtake a launch or
// a registration that is still on its way, and leave something on the node with no framework to own
// it (MESOS-303).
func (m *Master) runWorker(ctx context.Context, l *link) {
	for ctx.Err() == nil {
		s := m.sessionOf(l.node)
		if s == nil {
			wait.Woken(ctx, l.wake, time.Hour)
			continue
		}
		err := m.syncLink(ctx, s, l)
		if ctx.Err() != nil {
			break
		}
		if refused := m.handleLinkError(s, l, err); refused {
			wait.Sleep(ctx, refusedPause)
		}
	}
	m.mu.Lock()
	l.dropLaunches("the framework was torn down")
	m.mu.Unlock()
	if s := m.sessionOf(l.node); s != nil {
		m.syncFrameworks(s, l.node)
	}
}

// sessionOf returns nil while the node is away. It takes the lock.
func (m *Master) sessionOf(n *node) *session {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n.session == nil || n.session.ctx.Err() != nil {
		return nil
	}
	return n.session
}

// syncLink brings the node up to date, and keeps it so until something fails.
//
// The order matters. The outbox goes first, since it registers the framework, and since a listing
// must show the launches that were waiting. The subscription begins after the first listing, so
// that its updates find their tasks.
func (m *Master) syncLink(ctx context.Context, s *session, l *link) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(s.ctx, func() { fail(s.ctx.Err()) })()
	var registered *pb.FrameworkSpec
	var relisted time.Time
	for {
		if err := m.flushOutbox(s, l, &registered); err != nil {
			return err
		}
		if time.Since(relisted) >= relistEvery {
			if err := m.relist(s, l); err != nil {
				return err
			}
			if relisted.IsZero() {
				m.background.Go(func() { fail(m.receive(ctx, s, l)) })
			}
			relisted = time.Now()
		}
		if !wait.Woken(ctx, l.wake, relistEvery) {
			return context.Cause(ctx)
		}
	}
}

// handleLinkError acts on why a link broke. It reports whether the node is there but will not have
// the framework, in which case the worker pauses before it tries again.
func (m *Master) handleLinkError(s *session, l *link, err error) bool {
	tornDown := false
	if isOutage(err) {
		s.end(err)
	} else {
		// FailedPrecondition has several meanings for most calls, but for a reconciliation it
		// means only that the framework was torn down. So one is sent as a probe.
		_, probe := reconcileOnNode(s, l, []string{"-"})
		tornDown = status.Code(probe) == codes.FailedPrecondition
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	l.session = nil
	switch {
	case s.ctx.Err() != nil:
		return false
	case tornDown:
		m.remove(l.framework, "it was torn down on "+l.node.endpoint)
	default:
		slog.Warn("a node refuses a framework", "node", l.node.endpoint, "framework", l.id, "error", err)
		l.dropLaunches("the node refuses the framework: " + status.Convert(err).Message())
		m.rescindWhere(func(o *offer) bool { return o.link == l })
	}
	return true
}

// isOutage reports whether a call may or may not have taken effect.
func isOutage(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled || errors.Is(err, context.Canceled)
}

// receive subscribes to the framework's updates on a node, and passes them on until the stream
// breaks.
func (m *Master) receive(ctx context.Context, s *session, l *link) error {
	stream, err := s.Subscribe(ctx, &pb.SubscribeRequest{FrameworkId: l.id})
	for err == nil {
		var event *pb.SubscribeResponse
		event, err = stream.Recv()
		m.mu.Lock()
		switch {
		case ctx.Err() != nil:
		case event.GetUpdate() != nil:
			l.receive(s.id, event.GetUpdate())
		case event.GetMessage() != nil:
			l.receiveMessage(s.id, event.GetMessage())
		}
		m.mu.Unlock()
	}
	return err
}

// flushOutbox sends what the node has yet to answer. An entry leaves the outbox only once it is
// answered, so what a node misses in an outage is sent on its return.
//
// Acknowledgements go first, since a launch or an operation may reuse an ID that one of them frees. Operations
// come next, one at a time, since each and any launch may need what one before it makes. Kills and messages
// go after launches, since one that overtook its launch would find no task.
func (m *Master) flushOutbox(s *session, l *link, registered **pb.FrameworkSpec) error {
	m.mu.Lock()
	spec := l.framework.Spec
	pending := &l.outbox
	acks := slices.Collect(maps.Values(pending.acks))
	launches := slices.Collect(maps.Keys(pending.launches))
	kills := slices.Collect(maps.Values(pending.kills))
	queries := slices.Collect(maps.Keys(pending.queries))
	operationAcks := pending.operationAcks
	operations := pending.operations
	messages := l.takeMessages()
	m.mu.Unlock()
	if spec != *registered {
		if _, err := call(s, s.RegisterFramework, &pb.RegisterFrameworkRequest{Spec: spec}); err != nil {
			return err
		}
		*registered = spec
	}
	if err := inParallel(acks, func(ack *pb.AcknowledgeRequest) error {
		_, err := call(s, s.Acknowledge, ack)
		return dequeue(m, pending.acks, ack.GetTaskId(), ack, err)
	}); err != nil {
		return err
	}
	for _, ack := range operationAcks {
		if _, err := call(s, s.Mesos.AcknowledgeOperation, ack); isOutage(err) {
			return err
		} else if err != nil {
			slog.Warn("a node cannot take the acknowledgement of an operation", "node", l.node.endpoint, "error", err)
		}
		m.mu.Lock()
		pending.operationAcks = pending.operationAcks[1:]
		m.mu.Unlock()
	}
	for _, request := range operations {
		if err := m.convert(s, l, request); err != nil {
			return err
		}
	}
	if err := m.launchAll(s, l, launches); err != nil {
		return err
	}
	for _, message := range messages {
		if _, err := call(s, s.Mesos.SendMessage, message); isOutage(err) {
			return err
		}
	}
	if err := inParallel(kills, func(kill *pb.KillTaskRequest) error {
		_, err := call(s, s.KillTask, kill)
		if code := status.Code(err); code == codes.NotFound || code == codes.DataLoss {
			err = nil // the next listing reports it
		}
		return dequeue(m, pending.kills, kill.GetTask().GetTaskId(), kill, err)
	}); err != nil {
		return err
	}
	answers, err := reconcileOnNode(s, l, queries)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, answer := range answers {
		l.forwardReconciled(s.id, answer)
	}
	return err
}

// launchAll sends launches side by side, but those for one executor in the order in which they were made.
func (m *Master) launchAll(s *session, l *link, launches []*launch) error {
	slices.SortFunc(launches, func(a, b *launch) int { return cmp.Compare(a.number, b.number) })
	var lanes [][]*launch
	laneOf := map[string]int{}
	for _, next := range launches {
		if lane, has := laneOf[next.executor.GetId()]; has && next.executor != nil {
			lanes[lane] = append(lanes[lane], next)
		} else {
			laneOf[next.executor.GetId()] = len(lanes)
			lanes = append(lanes, []*launch{next})
		}
	}
	return inParallel(lanes, func(lane []*launch) error {
		for _, next := range lane {
			if err := m.launch(s, l, next); err != nil {
				return err
			}
		}
		return nil
	})
}

// dequeue removes an entry that the node has answered. The lock was not held during the call, so
// the scheduler may have put a newer entry under the same ID, which must stay. It takes the lock.
func dequeue[T comparable](m *Master, pending map[string]T, id string, sent T, err error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && pending[id] == sent {
		delete(pending, id)
	}
	return err
}

// inParallel calls do for each item, maxCalls at a time. It begins no more once one has failed.
func inParallel[T any](items []T, do func(T) error) error {
	if len(items) == 1 {
		return do(items[0])
	}
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(maxCalls)
	for _, item := range items {
		if ctx.Err() == nil {
			group.Go(func() error { return do(item) })
		}
	}
	return group.Wait()
}
