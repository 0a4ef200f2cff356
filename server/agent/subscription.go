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
// most once, and derives an update only when the reader is ready for it.
// Agent.mu guards it.
type Subscription struct {
	agent    *Agent
	owner    *framework
	wake     chan struct{}
	queue    []*task
	tracked  map[*task]*delivery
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
func (a *Agent) Subscribe(frameworkID string) (*Subscription, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f, err := a.activeFramework(orDefault(frameworkID))
	if err != nil {
		return nil, err
	}
	if len(f.subscribers) >= model.MaxSubscribers {
		return nil, status.Errorf(codes.ResourceExhausted, "the framework %q has its limit of %d subscribers; close one", f.ID(), model.MaxSubscribers)
	}
	s := &Subscription{agent: a, owner: f, wake: make(chan struct{}, 1), tracked: map[*task]*delivery{}}
	f.subscribers[s] = true
	a.armFailover(f, 0)
	for t := range f.tasks {
		s.enqueue(t, t.Step())
	}
	return s, nil
}

// Close ends the subscription. The last to end starts the failover timeout.
func (s *Subscription) Close() {
	s.agent.mu.Lock()
	defer s.agent.mu.Unlock()
	delete(s.owner.subscribers, s)
	s.agent.armFailover(s.owner, 0)
}

func (s *Subscription) end(err error) {
	s.err, s.queue, s.tracked = err, nil, nil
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
		d.queued, s.queue = true, append(s.queue, t)
		wait.Signal(s.wake)
	}
	if len(s.queue) > maxBacklog {
		s.end(status.Error(codes.ResourceExhausted, "the subscriber fell too far behind; subscribe again"))
	}
}

// Next waits for an update to send.
func (s *Subscription) Next(ctx context.Context) (*pb.Update, error) {
	for {
		s.agent.mu.Lock()
		update := s.pop(time.Now())
		err, inFlight := s.err, len(s.tracked) > 0
		s.agent.mu.Unlock()
		if update != nil || err != nil {
			return update, err
		}
		var scan *time.Timer
		if inFlight {
			scan = time.AfterFunc(resendScan, func() { wait.Signal(s.wake) })
		}
		err = s.agent.await(ctx, s.wake)
		if scan != nil {
			scan.Stop()
		}
		if err != nil {
			return nil, err
		}
	}
}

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
		s.queue[0], s.queue = nil, s.queue[1:]
		if update := s.deliver(t, now); update != nil {
			return update
		}
	}
	return nil
}

// deliver returns what is to be sent of a task now, if anything.
func (s *Subscription) deliver(t *task, now time.Time) *pb.Update {
	d, f := s.tracked[t], s.owner.Framework
	d.queued = false
	step, ok := t.Head(f)
	if !f.Acknowledges() {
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
	if !f.Acknowledges() {
		s.enqueue(t, step)
	}
	return update
}
