package master

import (
	"fmt"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/translate"
	"tasklet/server/model"
)

// query is a reconciliation or a kill of one task. It waits while a node that may have the task has
// not been listed, since to call the task unknown could have the scheduler run it twice.
type query struct {
	agent string
	// answered is set once the framework has been told that the node is unreachable.
	answered bool
	kill     bool
	policy   *pb.KillPolicy
}

// find prefers the task on the given agent. Two can have one ID, if a node that was away brings
// back a task that the scheduler has since launched elsewhere.
func (f *framework) find(id, agent string) (owner *link, found *task) {
	for _, l := range f.links {
		if t := l.tasks[id]; t != nil && (found == nil || t.agent == agent) {
			owner = l
			found = t
		}
	}
	return owner, found
}

// reconcile reports the tasks that are named or, with none, all of them. A node that has not been
// listed reports its own after its next listing.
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
	if err := f.checkQueryLimit(len(tasks)); err != nil {
		return err
	}
	for _, asked := range tasks {
		id := asked.GetTaskId().GetValue()
		q := f.queries[id]
		q.agent = asked.GetAgentId().GetValue()
		q.answered = false
		m.resolveQuery(f, id, q)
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
		if err := f.checkQueryLimit(1); err != nil {
			return err
		}
	}
	m.resolveQuery(f, id, query{agent: kill.GetAgentId().GetValue(), kill: true, policy: policy})
	return nil
}

func (f *framework) checkQueryLimit(more int) error {
	waiting := len(f.queries)
	for _, l := range f.links {
		waiting += len(l.outbox.queries)
	}
	if more > maxQueries || waiting > maxQueries {
		return fmt.Errorf("at most %d tasks can be asked about at a time; wait for the answers", maxQueries)
	}
	return nil
}

// retryQueries goes over the queries that wait, after a node has connected, been listed or become
// unreachable.
func (m *Master) retryQueries(f *framework) {
	waiting := f.queries
	f.queries = map[string]query{}
	for id, q := range waiting {
		m.resolveQuery(f, id, q)
	}
}

// resolveQuery answers a query, or leaves it waiting. A task that is known here is reported or
// killed at once. For any other, it depends on the nodes that may have it.
//
// If one of them is yet to be listed, the query waits in silence. If one is unreachable, the
// scheduler is told once, and the query may wait for its return. If the agent that was named has
// been listed, it is asked, since its history may have the task's end. Otherwise the task is
// unknown.
func (m *Master) resolveQuery(f *framework, id string, q query) {
	delete(f.queries, id)
	if l, t := f.find(id, q.agent); t != nil {
		if q.kill && (q.agent == "" || q.agent == t.agent) {
			l.kill(t, q.policy)
		} else if !q.kill && !q.answered { // else the listing has announced it
			l.report(t, pb.Reason_REASON_RECONCILIATION)
		}
		return
	}
	reply := func(state pb.TaskState, message string) {
		f.update(f.bareStatus(&mesos.ID{Value: &id}, mesos.NewID(q.agent), masterStatus(state, pb.Reason_REASON_RECONCILIATION, message)))
	}
	if err := translate.CheckID("task", id); err != nil || len(q.agent) > model.MaxIDBytes {
		reply(pb.TaskState_TASK_UNKNOWN, "no task or agent can have such an ID")
		return
	}
	named := m.nodeOf(q.agent)
	var pending, lost bool
	for n, l := range f.links {
		if mayHaveIt := n == named || named == nil && (q.agent == "" || n.info == nil); mayHaveIt && !l.attached() {
			if l.lostSince.IsZero() {
				pending = true
			} else {
				lost = true
			}
		}
	}
	switch {
	case pending || lost && q.answered:
	case lost && q.agent != "":
		reply(pb.TaskState_TASK_UNREACHABLE, "its node does not answer")
		q.answered = true
	case lost:
		reply(pb.TaskState_TASK_UNKNOWN, "no node that answers has it")
		q.answered = true
		if !q.kill {
			return
		}
	case named != nil:
		f.links[named].outbox.queries[id] = true
		wait.Signal(f.links[named].wake)
		return
	default:
		reply(pb.TaskState_TASK_UNKNOWN, "no node has it")
		return
	}
	// Those that have had an answer must leave room, or a node that never returns would block all others.
	if !q.answered || len(f.queries) < maxQueries/2 {
		f.queries[id] = q
	}
}

// forwardReconciled passes on a node's answer about a task that was not known here.
func (l *link) forwardReconciled(agent string, answer *pb.Update) {
	id := answer.GetTaskId()
	delete(l.outbox.queries, id)
	if t := l.tasks[id]; t != nil { // it has been launched since
		l.report(t, pb.Reason_REASON_RECONCILIATION)
	} else {
		l.framework.update(l.framework.bareStatus(mesos.NewID(id), mesos.NewID(agent), answer.GetStatus()))
	}
}
