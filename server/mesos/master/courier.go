package master

import (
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
	relistEvery = 30 * time.Second
	// refusedPause follows a node's refusal of a framework.
	refusedPause = 5 * time.Second
	// maxCalls bounds one courier's calls under way.
	maxCalls = 32
)

// carry is a link's courier. It lasts as long as the framework, and its last
// act is the teardown, which therefore follows every launch (MESOS-303).
func (m *Master) carry(ctx context.Context, l *link) {
	for ctx.Err() == nil {
		if s := m.sessionOf(l.node); s == nil {
			wait.Woken(ctx, l.wake, time.Hour)
		} else if err := m.attend(ctx, s, l); ctx.Err() == nil && m.refused(s, l, err) {
			wait.Sleep(ctx, refusedPause)
		}
	}
	m.mu.Lock()
	l.dropLaunches("the framework was torn down")
	m.mu.Unlock()
	if s := m.sessionOf(l.node); s != nil {
		m.sweep(s, l.node)
	}
}

// sessionOf takes the lock.
func (m *Master) sessionOf(n *node) *session {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n.session == nil || n.session.ctx.Err() != nil {
		return nil
	}
	return n.session
}

// attend brings the node up to date, and keeps it so until something fails.
func (m *Master) attend(ctx context.Context, s *session, l *link) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(s.ctx, func() { fail(s.ctx.Err()) })()
	var registered *pb.FrameworkSpec
	for relisted := (time.Time{}); ; {
		if err := m.deliver(s, l, &registered); err != nil {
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

// refused acts on why a link broke, and reports whether the node is there but
// will not have the framework.
func (m *Master) refused(s *session, l *link, err error) bool {
	tornDown := false
	if isOutage(err) {
		s.end(err)
	} else {
		// A reconciliation fails so for no other cause.
		_, probe := ask(s, l, []string{"-"})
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

func (m *Master) receive(ctx context.Context, s *session, l *link) error {
	stream, err := s.Subscribe(ctx, &pb.SubscribeRequest{FrameworkId: l.id})
	for err == nil {
		var event *pb.SubscribeResponse
		if event, err = stream.Recv(); event.GetUpdate() != nil {
			m.mu.Lock()
			if ctx.Err() == nil {
				l.receive(s.id, event.GetUpdate())
			}
			m.mu.Unlock()
		}
	}
	return err
}

// deliver sends what is in the outbox. An entry leaves only once it is answered,
// so what a node misses is sent on its return. Acknowledgements go first, since
// they free IDs, and kills follow the launches that they are for.
func (m *Master) deliver(s *session, l *link, registered **pb.FrameworkSpec) error {
	m.mu.Lock()
	spec, box := l.framework.Spec, &l.outbox
	acks, launches := slices.Collect(maps.Values(box.acks)), slices.Collect(maps.Keys(box.launches))
	kills, questions := slices.Collect(maps.Values(box.kills)), slices.Collect(maps.Keys(box.questions))
	m.mu.Unlock()
	if spec != *registered {
		if _, err := call(s, s.RegisterFramework, &pb.RegisterFrameworkRequest{Spec: spec}); err != nil {
			return err
		}
		*registered = spec
	}
	if err := each(acks, func(ack *pb.AcknowledgeRequest) error {
		_, err := call(s, s.Acknowledge, ack)
		return cross(m, box.acks, ack.GetTaskId(), ack, err)
	}); err != nil {
		return err
	}
	if err := each(launches, func(launch *launch) error { return m.launch(s, l, launch) }); err != nil {
		return err
	}
	if err := each(kills, func(kill *pb.KillTaskRequest) error {
		_, err := call(s, s.KillTask, kill)
		if code := status.Code(err); code == codes.NotFound || code == codes.DataLoss {
			err = nil // the next listing reports it
		}
		return cross(m, box.kills, kill.GetTask().GetTaskId(), kill, err)
	}); err != nil {
		return err
	}
	answers, err := ask(s, l, questions)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, answer := range answers {
		l.relay(s.id, answer)
	}
	return err
}

// cross takes the lock, and an entry out of an outbox unless it failed or has been replaced.
func cross[T comparable](m *Master, box map[string]T, id string, sent T, err error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && box[id] == sent {
		delete(box, id)
	}
	return err
}

// each begins nothing more once something has failed.
func each[T any](items []T, do func(T) error) error {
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
