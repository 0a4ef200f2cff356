package master

import (
	"fmt"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/translate"
	"tasklet/server/model"
)

// question is a reconciliation or a kill of a task. It waits while a node that
// may have the task has not been listed.
type question struct {
	agent string
	// answered is set once the framework has been told that the node is unreachable.
	answered bool
	kill     bool
	policy   *pb.KillPolicy
}

// find prefers the task on an agent, since a node that was away may bring back a namesake.
func (f *framework) find(id, agent string) (owner *link, found *task) {
	for _, l := range f.links {
		if t := l.tasks[id]; t != nil && (found == nil || t.agent == agent) {
			owner, found = l, t
		}
	}
	return owner, found
}

func (m *Master) reconcile(f *framework, tasks []*mesos.Call_Reconcile_Task) error {
	if len(tasks) == 0 {
		for _, l := range f.links {
			for _, t := range l.tasks {
				l.report(t, pb.Reason_REASON_RECONCILIATION)
			}
			if !l.attached() && l.announce == pb.Reason_REASON_UNSPECIFIED {
				l.announce = pb.Reason_REASON_RECONCILIATION
			}
		}
		return nil
	}
	if err := f.checkRoom(len(tasks)); err != nil {
		return err
	}
	for _, asked := range tasks {
		id := asked.GetTaskId().GetValue()
		q := f.questions[id]
		q.agent, q.answered = asked.GetAgentId().GetValue(), false
		m.consider(f, id, q)
	}
	return nil
}

func (m *Master) kill(f *framework, kill *mesos.Call_Kill) error {
	policy := translate.KillPolicy(kill.GetKillPolicy())
	if policy.GetGracePeriod().AsDuration() < 0 {
		return fmt.Errorf("the grace period %v is negative", policy.GetGracePeriod().AsDuration())
	}
	id := kill.GetTaskId().GetValue()
	if _, t := f.find(id, ""); t == nil {
		if err := f.checkRoom(1); err != nil {
			return err
		}
	}
	m.consider(f, id, question{agent: kill.GetAgentId().GetValue(), kill: true, policy: policy})
	return nil
}

func (f *framework) checkRoom(more int) error {
	waiting := len(f.questions)
	for _, l := range f.links {
		waiting += len(l.outbox.questions)
	}
	if more > maxQuestions || waiting > maxQuestions {
		return fmt.Errorf("at most %d tasks can be asked about at a time; wait for the answers", maxQuestions)
	}
	return nil
}

// answer goes over the questions that wait, when more is known.
func (m *Master) answer(f *framework) {
	waiting := f.questions
	f.questions = map[string]question{}
	for id, q := range waiting {
		m.consider(f, id, q)
	}
}

// consider settles a question, or leaves it waiting.
func (m *Master) consider(f *framework, id string, q question) {
	delete(f.questions, id)
	if l, t := f.find(id, q.agent); t != nil {
		if q.kill && (q.agent == "" || q.agent == t.agent) {
			l.kill(t, q.policy)
		} else if !q.kill && !q.answered { // else the listing has announced it
			l.report(t, pb.Reason_REASON_RECONCILIATION)
		}
		return
	}
	say := func(state pb.TaskState, message string) {
		f.update(f.bareStatus(&mesos.ID{Value: &id}, mesos.NewID(q.agent), ownStatus(state, pb.Reason_REASON_RECONCILIATION, message)))
	}
	if err := translate.CheckID("task", id); err != nil || len(q.agent) > model.MaxIDBytes {
		say(pb.TaskState_TASK_UNKNOWN, "no task or agent can have such an ID")
		return
	}
	named := m.nodeOf(q.agent)
	var pending, lost bool
	for n, l := range f.links {
		if mayHaveIt := n == named || named == nil && (q.agent == "" || n.info == nil); mayHaveIt && !l.attached() {
			pending, lost = pending || l.lostSince.IsZero(), lost || !l.lostSince.IsZero()
		}
	}
	switch {
	case pending || lost && q.answered:
	case lost && q.agent != "":
		say(pb.TaskState_TASK_UNREACHABLE, "its node does not answer")
		q.answered = true
	case lost:
		say(pb.TaskState_TASK_UNKNOWN, "no node that answers has it")
		if q.answered = true; !q.kill {
			return
		}
	case named != nil:
		f.links[named].outbox.questions[id] = true
		wait.Signal(f.links[named].wake)
		return
	default:
		say(pb.TaskState_TASK_UNKNOWN, "no node has it")
		return
	}
	// Those that have had an answer must leave room, or a node that never returns would block all others.
	if !q.answered || len(f.questions) < maxQuestions/2 {
		f.questions[id] = q
	}
}

// relay passes on a node's word on a task that was not known here.
func (l *link) relay(agent string, answer *pb.Update) {
	id := answer.GetTaskId()
	delete(l.outbox.questions, id)
	if t := l.tasks[id]; t != nil { // it has been launched since
		l.report(t, pb.Reason_REASON_RECONCILIATION)
	} else {
		l.framework.update(l.framework.bareStatus(mesos.NewID(id), mesos.NewID(agent), answer.GetStatus()))
	}
}
