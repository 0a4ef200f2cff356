package agent

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/model"
)

const (
	// maxBacklog is more tasks than a node can have on record at once.
	maxBacklog = 2 * (model.MaxLiveTasks + model.MaxEndedRecords)
	// resendScan is how often the updates in flight are checked for a resend.
	resendScan = time.Second
)

// Subscription is one reader of a framework's updates. It queues tasks, each at
// most once, and derives an update only when the reader is ready for it. It is
// guarded by mu, since a task is queued in the same step as it changes.
type Subscription struct {
	updates *Updates
	owner   *framework
	// watching is true of one that is not the framework's scheduler, and only looks on.
	watching bool
	wake     chan struct{}
	queue    []*task
	tracked  map[*task]*delivery
	messages messageQueue
	lastScan time.Time
	err      error
}

// delivery is what a subscription last sent of a task.
type delivery struct {
	queued bool
	step   model.Step
	state  pb.TaskState
	pause  time.Duration
	due    time.Time
}

// Subscribe begins with every update that is not acknowledged.
func (u *Updates) Subscribe(req *pb.SubscribeRequest) (*Subscription, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	f, err := u.frameworks.active(orDefault(req.GetFrameworkId()))
	if err != nil {
		return nil, err
	}
	s := &Subscription{updates: u, owner: f, watching: req.GetWatch(), wake: make(chan struct{}, 1), tracked: map[*task]*delivery{}}
	kind := "subscribers"
	count := f.schedulers()
	if s.watching {
		kind = "watchers"
		count = len(f.subscribers) - f.schedulers()
	}
	if count >= model.MaxSubscribers {
		return nil, status.Errorf(codes.ResourceExhausted, "the framework %q has its limit of %d %s; close one", f.ID(), model.MaxSubscribers, kind)
	}
	f.subscribers[s] = true
	if !s.watching {
		u.frameworks.armFailover(f, 0)
	}
	for t := range f.tasks {
		since := t.Step()
		if s.watching && f.Acknowledges() {
			since = t.Notes.Acked
		}
		s.enqueue(t, since)
	}
	return s, nil
}

// schedulers counts the subscriptions that do more than watch. The caller must hold mu.
func (f *framework) schedulers() (count int) {
	for s := range f.subscribers {
		if !s.watching {
			count++
		}
	}
	return count
}

// Close ends the subscription. The last scheduler's to end starts the failover timeout.
func (s *Subscription) Close() {
	s.updates.mu.Lock()
	defer s.updates.mu.Unlock()
	delete(s.owner.subscribers, s)
	if !s.watching {
		s.updates.frameworks.armFailover(s.owner, 0)
	}
}

func (s *Subscription) end(err error) {
	s.err = err
	s.queue = nil
	s.tracked = nil
	wait.Signal(s.wake)
}

// enqueue notes that a task may have changed since it was at a step.
func (s *Subscription) enqueue(t *task, since model.Step) {
	if s.err != nil {
		return
	}
	d := s.tracked[t]
	if d == nil {
		d = &delivery{step: since}
		s.tracked[t] = d
	}
	if !d.queued {
		d.queued = true
		s.queue = append(s.queue, t)
		wait.Signal(s.wake)
	}
	if len(s.queue) > maxBacklog {
		s.end(status.Error(codes.ResourceExhausted, "the subscriber fell too far behind; subscribe again"))
	}
}

// Next waits for an update or a message to send.
func (s *Subscription) Next(ctx context.Context) (*pb.SubscribeResponse, error) {
	for {
		var event *pb.SubscribeResponse
		s.updates.mu.Lock()
		if update := s.pop(time.Now()); update != nil {
			event = &pb.SubscribeResponse{Event: &pb.SubscribeResponse_Update{Update: update}}
		} else if message := s.messages.pop(); message != nil {
			event = &pb.SubscribeResponse{Event: &pb.SubscribeResponse_Message{Message: message}}
		}
		err := s.err
		inFlight := len(s.tracked) > 0
		s.updates.mu.Unlock()
		if event != nil || err != nil {
			return event, err
		}
		var scan *time.Timer
		if inFlight {
			scan = time.AfterFunc(resendScan, func() { wait.Signal(s.wake) })
		}
		err = s.updates.await(ctx, s.wake)
		if scan != nil {
			scan.Stop()
		}
		if err != nil {
			return nil, err
		}
	}
}

// pop returns the next update that is due, or nil.
func (s *Subscription) pop(now time.Time) *pb.Update {
	if now.Sub(s.lastScan) >= resendScan {
		s.lastScan = now
		for t, d := range s.tracked {
			if !now.Before(d.due) {
				s.enqueue(t, d.step)
			}
		}
	}
	for len(s.queue) > 0 {
		t := s.queue[0]
		s.queue[0] = nil
		s.queue = s.queue[1:]
		if update := s.deliver(t, now); update != nil {
			return update
		}
	}
	return nil
}

// deliver returns what is to be sent of a task now, if anything.
func (s *Subscription) deliver(t *task, now time.Time) *pb.Update {
	d := s.tracked[t]
	f := s.owner.Framework
	d.queued = false
	sendsOnce := s.watching || !f.Acknowledges()
	step, ok := t.Head(f)
	if sendsOnce {
		step, ok = t.StepAfter(d.step, f)
	}
	if !ok {
		delete(s.tracked, t)
		return nil
	}
	update := t.Update(step, f)
	if state := update.GetStatus().GetState(); step != d.step || state != d.state {
		*d = delivery{step: step, state: state}
	} else if now.Before(d.due) {
		return nil
	}
	d.pause = model.ResendAfter(d.pause)
	d.due = now.Add(d.pause)
	if sendsOnce {
		s.enqueue(t, step)
	}
	return update
}
