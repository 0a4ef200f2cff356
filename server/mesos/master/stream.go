package master

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
)

var heartbeat = &mesos.Event{Type: mesos.Event_HEARTBEAT.Enum()}

// Stream is a subscription's events, for one reader. Master.mu guards it.
type Stream struct {
	ID string

	master *Master
	// framework is nil if the subscription was refused.
	framework *framework
	wake      chan struct{}
	// queue has the events encoded, in which form they take a quarter of the memory.
	queue       [][]byte
	queuedBytes int
	ended       bool
	lastBeat    time.Time
}

// Next waits for an event, which must not be changed. It returns io.EOF after the last.
func (s *Stream) Next(ctx context.Context) (*mesos.Event, error) {
	for {
		event, untilBeat := s.pop(time.Now())
		if event != nil {
			return event, nil
		} else if untilBeat < 0 || !wait.Woken(ctx, s.wake, untilBeat) {
			return nil, io.EOF
		}
	}
}

// pop takes the lock. With no event it gives the time until a heartbeat, which
// is negative if the stream has ended.
func (s *Stream) pop(now time.Time) (*mesos.Event, time.Duration) {
	s.master.mu.Lock()
	defer s.master.mu.Unlock()
	if s.lastBeat.IsZero() {
		s.lastBeat = now
	}
	untilBeat := s.master.config.Heartbeat - now.Sub(s.lastBeat)
	switch {
	case untilBeat <= 0 && !s.ended:
		s.lastBeat = now
		return heartbeat, 0
	case len(s.queue) > 0:
		return s.shift(), 0
	case s.ended:
		return nil, -1
	default:
		return nil, untilBeat
	}
}

func (s *Stream) push(event *mesos.Event) {
	// Neither this nor the decoding can fail: in proto2 only a missing field is an error.
	encoded, _ := proto.MarshalOptions{AllowPartial: true}.Marshal(event)
	s.queue = append(s.queue, encoded)
	s.count(len(encoded))
}

func (s *Stream) shift() *mesos.Event {
	encoded := s.queue[0]
	s.queue[0] = nil
	s.queue = s.queue[1:]
	s.count(-len(encoded))
	event := &mesos.Event{}
	_ = proto.UnmarshalOptions{AllowPartial: true}.Unmarshal(encoded, event)
	return event
}

// count adds to the bytes that are queued, or subtracts from them.
func (s *Stream) count(bytes int) {
	s.queuedBytes += bytes
	s.master.queuedBytes += bytes
	if s.queuedBytes > 0 {
		s.master.backlogged[s] = true
	} else {
		delete(s.master.backlogged, s)
	}
}

func (s *Stream) discard() {
	s.queue = nil
	s.count(-s.queuedBytes)
}

// Close starts the framework's failover timeout, unless it has a newer stream.
func (s *Stream) Close() {
	s.master.mu.Lock()
	defer s.master.mu.Unlock()
	s.discard()
	if f := s.framework; f != nil && f.stream == s {
		slog.Info("a framework has disconnected", "framework", f.ID(), "failover_timeout", f.FailoverTimeout())
		s.master.disconnect(f)
		s.master.allocate(s.master.nodes...)
	}
}

func (s *Stream) end() {
	s.ended = true
	wait.Signal(s.wake)
}

func (s *Stream) fail(err error) {
	if !s.ended {
		s.push(&mesos.Event{Type: mesos.Event_ERROR.Enum(), Error: &mesos.Event_Error{Message: new(err.Error())}})
		s.end()
	}
}

// send drops the event if nobody is subscribed. What must arrive is kept with its task.
func (f *framework) send(event *mesos.Event) {
	s := f.stream
	if s == nil || s.ended {
		return
	}
	s.push(event)
	wait.Signal(s.wake)
	if len(s.queue) > maxBacklog && len(s.queue) > maxBacklog+2*f.taskCount() {
		s.dropSlowReader()
	}
	// When all readers together are over the limit, the one that is furthest behind is dropped.
	// That need not be this one.
	if m := s.master; m.queuedBytes > maxQueuedBytes && m.queuedBytes > maxQueuedBytes+queuedBytesPerTask*m.liveTasks() {
		byBytes := func(a, b *Stream) int { return cmp.Compare(a.queuedBytes, b.queuedBytes) }
		slices.MaxFunc(slices.Collect(maps.Keys(m.backlogged)), byBytes).dropSlowReader()
	}
}

// dropSlowReader ends a subscription whose events take too much memory. Nothing that must arrive is
// lost, since each update that awaits an acknowledgement is sent to the next subscription.
func (s *Stream) dropSlowReader() {
	if s.framework != nil {
		slog.Warn("a framework does not read its events; its subscription is ended", "framework", s.framework.ID())
	}
	s.discard()
	s.end()
}

func (m *Master) liveTasks() (count int) {
	for _, n := range m.nodes {
		count += int(n.info.GetLiveTasks())
	}
	return count
}

func (f *framework) taskCount() (count int) {
	for _, l := range f.links {
		count += len(l.tasks)
	}
	return count
}

func (f *framework) update(status *mesos.TaskStatus) {
	f.send(&mesos.Event{Type: mesos.Event_UPDATE.Enum(), Update: &mesos.Event_Update{Status: status}})
}

// bareStatus is for a task that is not known here.
func (f *framework) bareStatus(task, agent *mesos.ID, given *pb.Status) *mesos.TaskStatus {
	status := f.Status(given)
	status.TaskId = task
	status.AgentId = agent
	return status
}
