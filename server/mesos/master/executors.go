package master

import (
	"maps"
	"slices"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/translate"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// executor is a custom executor. To its node it is a task, whose updates the shim acknowledges itself.
type executor struct {
	id, incarnation string
	name, role      string
	// request is nil until its spec is known.
	request resources.List
	// ended is true from its last update until the next listing. A launch's answer, which may be older, must not bring it back.
	ended bool
}

// noteExecutor returns the executor of an incarnation, which it adds if that is new.
func (l *link) noteExecutor(id, incarnation string) *executor {
	if e := l.executors[id]; e == nil || e.incarnation != incarnation {
		l.executors[id] = &executor{id: id, incarnation: incarnation}
		l.allocatedCache = nil
	}
	return l.executors[id]
}

// describeExecutor takes in a node's view, which may be of any task.
func (l *link) describeExecutor(view *pb.Task) {
	if id, isExecutor := translate.CustomExecutorID(view.GetSpec().GetId()); isExecutor && view.GetFinishTime() == nil {
		e := l.noteExecutor(id, view.GetIncarnation())
		e.name = view.GetSpec().GetName()
		e.role = view.GetSpec().GetRole()
		e.request = append(resources.List{}, translate.Claim(view.GetSpec())...)
		l.allocatedCache = nil
	}
}

// receiveExecutor acknowledges an update of an executor, and tells the scheduler if that has ended.
func (l *link) receiveExecutor(agent, id string, update *pb.Update) {
	l.outbox.acks[update.GetTaskId()] = &pb.AcknowledgeRequest{FrameworkId: l.id, TaskId: update.GetTaskId(), Uuid: update.GetUuid()}
	wait.Signal(l.wake)
	if e := l.noteExecutor(id, update.GetIncarnation()); model.IsTerminal(update.GetStatus().GetState()) {
		l.endExecutor(e, agent, translate.WaitStatus(update.GetStatus()))
	}
}

func (l *link) endExecutor(e *executor, agent string, waitStatus *int32) {
	if e.ended {
		return
	}
	e.ended = true
	l.allocatedCache = nil
	wait.Signal(l.node.poll)
	l.framework.send(&mesos.Event{Type: mesos.Event_FAILURE.Enum(), Failure: &mesos.Event_Failure{
		AgentId: mesos.NewID(agent), ExecutorId: mesos.NewID(e.id), Status: waitStatus,
	}})
}

// relistExecutors forgets those that the node no longer lists, and adds those that are new.
func (l *link) relistExecutors(agent string, listed map[string]*pb.Update) {
	for id, e := range l.executors {
		if listed[translate.ExecutorTaskID(id)].GetIncarnation() != e.incarnation {
			l.endExecutor(e, agent, nil)
			delete(l.executors, id)
		}
	}
	for taskID, entry := range listed {
		if id, isExecutor := translate.CustomExecutorID(taskID); isExecutor {
			l.noteExecutor(id, entry.GetIncarnation())
		}
	}
}

// hasExecutor reports whether an executor is live, or on its way to the node. A task for it then brings only its own resources.
func (l *link) hasExecutor(taskID string) bool {
	id, _ := translate.CustomExecutorID(taskID)
	if e := l.executors[id]; e != nil && !e.ended {
		return true
	}
	return l.outbox.executors[taskID] > 0
}

// liveExecutors are in the order of their IDs.
func (l *link) liveExecutors() (live []*executor) {
	for _, id := range slices.Sorted(maps.Keys(l.executors)) {
		if e := l.executors[id]; !e.ended {
			live = append(live, e)
		}
	}
	return live
}

// shutDown ends a custom executor. For any other it kills the tasks that Mesos would have run under that.
func (f *framework) shutDown(request *mesos.Call_Shutdown) {
	id := request.GetExecutorId().GetValue()
	for n, l := range f.links {
		if taskID := translate.ExecutorTaskID(id); n.info.GetId() == request.GetAgentId().GetValue() && l.hasExecutor(taskID) {
			l.outbox.kills[taskID] = &pb.KillTaskRequest{Task: &pb.TaskRef{FrameworkId: l.id, TaskId: taskID}}
			wait.Signal(l.wake)
			continue
		}
		for _, t := range l.tasks {
			if t.agent == request.GetAgentId().GetValue() && t.executor == id {
				l.kill(t, nil)
			}
		}
	}
}

// sendMessage drops a message for a node that is away or far behind, as Mesos may.
func (m *Master) sendMessage(f *framework, message *mesos.Message) error {
	if err := model.CheckMessage(message.GetData()); err != nil {
		return err
	}
	n := m.nodeOf(message.GetAgentId().GetValue())
	if n == nil || n.session == nil || m.messageBytes > maxMessageBytes {
		return nil
	}
	l := f.links[n]
	m.messageBytes += messageCost(message.GetData())
	l.outbox.messages = append(l.outbox.messages, &pb.SendMessageRequest{
		Executor: &pb.TaskRef{FrameworkId: l.id, TaskId: translate.ExecutorTaskID(message.GetExecutorId().GetValue())}, Data: message.GetData(),
	})
	wait.Signal(l.wake)
	return nil
}

func messageCost(data []byte) int {
	const overheadBytes = 512
	return len(data) + overheadBytes
}

// takeMessages empties the outbox of messages. Each is sent at most once, whatever comes of that.
func (l *link) takeMessages() []*pb.SendMessageRequest {
	taken := l.outbox.messages
	l.outbox.messages = nil
	for _, message := range taken {
		l.framework.master.messageBytes -= messageCost(message.GetData())
	}
	return taken
}

// receiveMessage passes on what an executor has sent.
func (l *link) receiveMessage(agent string, message *pb.ExecutorMessage) {
	id, _ := translate.CustomExecutorID(message.GetTaskId())
	l.framework.send(&mesos.Event{Type: mesos.Event_MESSAGE.Enum(), Message: &mesos.Message{
		AgentId: mesos.NewID(agent), ExecutorId: mesos.NewID(id), Data: append([]byte{}, message.GetData()...),
	}})
}
