package master

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	mesos "tasklet/api/mesos/v1"
	masterv1 "tasklet/api/mesos/v1/master"
)

const (
	maxWatches = 64
	// maxWatchBacklog counts the events that wait for one reader. It is more than a node has tasks.
	maxWatchBacklog = 1 << 14
)

// Watch is a subscription of the operator API. It has the events of one principal's frameworks, and of all agents.
type Watch struct {
	master    *Master
	principal string
	// events is closed when the watch has ended.
	events chan *masterv1.Event
}

// Watch begins with the whole state.
func (m *Master) Watch(principal string) (*Watch, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.watches) >= maxWatches || m.ctx.Err() != nil {
		return nil, fmt.Errorf("the shim is stopping, or has its limit of %d subscribers to the operator API", maxWatches)
	}
	w := &Watch{master: m, principal: principal, events: make(chan *masterv1.Event, maxWatchBacklog)}
	w.events <- &masterv1.Event{Type: masterv1.Event_SUBSCRIBED.Enum(), Subscribed: &masterv1.Event_Subscribed{
		GetState: m.operatorState(principal), HeartbeatIntervalSeconds: new(m.config.Heartbeat.Seconds()),
	}}
	m.watches[w] = true
	return w, nil
}

// Next waits for an event. It returns io.EOF after the last.
func (w *Watch) Next(ctx context.Context) (*masterv1.Event, error) {
	select {
	case event, open := <-w.events:
		if !open {
			return nil, io.EOF
		}
		return event, nil
	case <-time.After(w.master.config.Heartbeat):
		return &masterv1.Event{Type: masterv1.Event_HEARTBEAT.Enum()}, nil
	case <-ctx.Done():
		return nil, io.EOF
	}
}

// Close takes the lock.
func (w *Watch) Close() {
	w.master.mu.Lock()
	defer w.master.mu.Unlock()
	w.end()
}

func (w *Watch) end() {
	if w.master.watches[w] {
		delete(w.master.watches, w)
		close(w.events)
	}
}

// tell calls event for each watch that may see a framework or, with nil, for all. With no watch it costs nothing.
func (m *Master) tell(f *framework, event func(principal string) *masterv1.Event) {
	for w := range m.watches {
		if f != nil && !f.isSeenBy(w.principal) {
			continue
		}
		select {
		case w.events <- event(w.principal):
		default:
			slog.Warn("a subscriber of the operator API does not read its events; its subscription is ended")
			w.end()
		}
	}
}

func (l *link) tellTaskAdded(t *task) {
	l.framework.master.tell(l.framework, func(string) *masterv1.Event {
		return &masterv1.Event{Type: masterv1.Event_TASK_ADDED.Enum(), TaskAdded: &masterv1.Event_TaskAdded{Task: l.operatorTask(t)}}
	})
}

func (l *link) tellTaskUpdated(t *task) {
	l.framework.master.tell(l.framework, func(string) *masterv1.Event {
		status := l.shownStatus(t)
		return &masterv1.Event{Type: masterv1.Event_TASK_UPDATED.Enum(), TaskUpdated: &masterv1.Event_TaskUpdated{
			FrameworkId: mesos.NewID(l.id), Status: status, State: status.State,
		}}
	})
}

// tellFramework is for FRAMEWORK_ADDED, FRAMEWORK_UPDATED and FRAMEWORK_REMOVED.
func (m *Master) tellFramework(f *framework, kind masterv1.Event_Type) {
	m.tell(f, func(string) *masterv1.Event {
		event := &masterv1.Event{Type: &kind}
		switch kind {
		case masterv1.Event_FRAMEWORK_ADDED:
			event.FrameworkAdded = &masterv1.Event_FrameworkChanged{Framework: f.operatorView()}
		case masterv1.Event_FRAMEWORK_UPDATED:
			event.FrameworkUpdated = &masterv1.Event_FrameworkChanged{Framework: f.operatorView()}
		default:
			event.FrameworkRemoved = &masterv1.Event_FrameworkRemoved{FrameworkInfo: f.shownInfo()}
		}
		return event
	})
}

func (m *Master) tellAgentAdded(n *node) {
	m.tell(nil, func(principal string) *masterv1.Event {
		return &masterv1.Event{Type: masterv1.Event_AGENT_ADDED.Enum(), AgentAdded: &masterv1.Event_AgentAdded{Agent: m.operatorAgent(n, principal)}}
	})
}

func (m *Master) tellAgentRemoved(id string) {
	m.tell(nil, func(string) *masterv1.Event {
		return &masterv1.Event{Type: masterv1.Event_AGENT_REMOVED.Enum(), AgentRemoved: &masterv1.Event_AgentRemoved{AgentId: mesos.NewID(id)}}
	})
}
