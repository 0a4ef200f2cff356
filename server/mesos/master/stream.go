package master

import (
	"context"
	"io"
	"log/slog"
	"time"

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
	queue     []*mesos.Event
	ended     bool
	lastBeat  time.Time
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
		event := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		return event, 0
	case s.ended:
		return nil, -1
	default:
		return nil, untilBeat
	}
}

// Close starts the framework's failover timeout, unless it has a newer stream.
func (s *Stream) Close() {
	s.master.mu.Lock()
	defer s.master.mu.Unlock()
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
		s.queue = append(s.queue, &mesos.Event{Type: mesos.Event_ERROR.Enum(), Error: &mesos.Event_Error{Message: new(err.Error())}})
		s.end()
	}
}

// send drops the event if nobody is subscribed. What must arrive is kept with its task.
func (f *framework) send(event *mesos.Event) {
	s := f.stream
	if s == nil || s.ended {
		return
	}
	s.queue = append(s.queue, event)
	if wait.Signal(s.wake); len(s.queue) > maxBacklog && len(s.queue) > maxBacklog+2*f.taskCount() {
		slog.Warn("a framework does not read its events; its subscription is ended", "framework", f.ID())
		s.queue = nil
		s.end()
	}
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
	status.TaskId, status.AgentId = task, agent
	return status
}
