package master

import (
	"context"
	"log/slog"
	"slices"
	"time"

	masterv1 "tasklet/api/mesos/v1/master"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/mesos/translate"
	"tasklet/server/model"
)

const (
	syncFrameworksEvery = 10 * time.Second
	// teardownWait is only for the request to arrive. The node goes on by itself.
	teardownWait = time.Second
)

// recoverFrameworks takes in the frameworks that a node lists, which is how a restarted shim gets
// them back. It returns those that have a tombstone here but are still on the node.
func (m *Master) recoverFrameworks(n *node, listed []*pb.Framework) (toTearDown []string) {
	n.foreign = map[string]bool{}
	for _, entry := range listed {
		id := entry.GetSpec().GetId()
		stored, isOurs := translate.StoredFramework(entry.GetSpec())
		f := m.frameworks[id]
		owner, removed := m.removed.owners[id]
		if f != nil {
			owner = f.Info.GetPrincipal()
		}
		switch {
		case !isOurs || (f != nil || removed) && owner != stored.Info.GetPrincipal():
			n.foreign[id] = true
		case entry.GetState() == pb.FrameworkState_FRAMEWORK_STATE_TEARING_DOWN && f != nil:
			m.remove(f, "it was torn down on "+n.endpoint)
		case entry.GetState() == pb.FrameworkState_FRAMEWORK_STATE_TEARING_DOWN:
			m.removed.add(id, stored.Info.GetPrincipal())
		case removed:
			toTearDown = append(toTearDown, id)
		case f == nil:
			slog.Info("found a framework", "framework", id, "node", n.endpoint)
			f = m.add(stored)
			f.recovered = true
			m.tellFramework(f, masterv1.Event_FRAMEWORK_ADDED)
		case f.recovered && stored.Revision > f.Revision:
			f.setInfo(stored)
		}
	}
	return toTearDown
}

// syncFrameworks lists a node's frameworks, and tears down there those that are torn down here. It
// is the one way in which a teardown reaches a node, whether at once or on its return.
func (m *Master) syncFrameworks(s *session, n *node) {
	listed, err := call(s, s.ListFrameworks, &pb.ListFrameworksRequest{})
	if err != nil {
		s.end(err)
		return
	}
	m.mu.Lock()
	toTearDown := m.recoverFrameworks(n, listed.GetFrameworks())
	m.mu.Unlock()
	// A failure leaves the framework listed, for the next time.
	_ = inParallel(toTearDown, func(id string) error {
		ctx, cancel := context.WithTimeout(s.ctx, teardownWait)
		defer cancel()
		_, err := s.TeardownFramework(ctx, &pb.TeardownFrameworkRequest{FrameworkId: id})
		return err
	})
}

// relist repairs a link's tasks from what its node has on record. The lock is released between its
// calls. That is safe because only the link's worker, which runs this, launches and acknowledges:
// no task can come or go on the node by the shim's doing meanwhile.
func (m *Master) relist(s *session, l *link) error {
	onRecord, err := call(s, s.Reconcile, &pb.ReconcileRequest{FrameworkId: l.id})
	if err != nil {
		return err
	}
	listed := map[string]*pb.Update{}
	for _, entry := range onRecord.GetUpdates() {
		listed[entry.GetTaskId()] = entry
	}
	m.mu.Lock()
	missing, needSpecs := l.compare(listed)
	m.mu.Unlock()

	var live []*pb.Task
	if needSpecs {
		ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
		defer cancel()
		if live, err = s.Tasks(ctx, l.id, false); err != nil {
			return err
		}
	}
	finals, err := finalStatuses(s, l, missing)
	if err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	l.relistExecutors(s.id, listed)
	l.adopt(s, listed, live)
	for _, final := range finals {
		l.resolveMissing(final)
	}
	l.lostSince = time.Time{}
	for id, t := range l.tasks {
		if l.announce != pb.Reason_REASON_UNSPECIFIED && !t.terminal() && !model.IsTerminal(listed[id].GetStatus().GetState()) {
			l.report(t, l.announce)
			l.tellTaskUpdated(t)
		}
	}
	l.announce = pb.Reason_REASON_UNSPECIFIED
	l.session = s
	l.resendOverdue(time.Now())
	m.retryQueries(l.framework)
	m.allocate(l.node)
	return nil
}

// reconcileOnNode asks a node for the states of tasks, which it takes from its history if need be.
func reconcileOnNode(s *session, l *link, ids []string) (answers []*pb.Update, err error) {
	const batchSize = 1000
	for batch := range slices.Chunk(ids, batchSize) {
		got, err := call(s, s.Reconcile, &pb.ReconcileRequest{FrameworkId: l.id, TaskIds: batch})
		if err != nil {
			return nil, err
		}
		answers = append(answers, got.GetUpdates()...)
	}
	return answers, nil
}

// finalStatuses is reconcileOnNode, with the causes of death that a reconciliation leaves out.
func finalStatuses(s *session, l *link, ids []string) ([]*pb.Update, error) {
	finals, err := reconcileOnNode(s, l, ids)
	if err != nil {
		return nil, err
	}
	return finals, inParallel(finals, func(final *pb.Update) error {
		if final.GetIncarnation() == "" {
			return nil
		}
		got, err := call(s, s.GetTask, &pb.GetTaskRequest{Task: &pb.TaskRef{FrameworkId: l.id, TaskId: final.GetTaskId(), Incarnation: final.GetIncarnation()}})
		if err == nil {
			final.Status = got.GetTask().GetStatus()
		} else if isOutage(err) {
			return err
		}
		return nil
	})
}

// compare returns the tasks that the node no longer has, and whether it has live ones whose specs
// are not known here.
func (l *link) compare(listed map[string]*pb.Update) (missing []string, needSpecs bool) {
	for id, t := range l.tasks {
		if t.launch == nil && !t.synthetic && (listed[id] == nil || listed[id].GetIncarnation() != t.incarnation) {
			missing = append(missing, id)
		}
	}
	for id, entry := range listed {
		hasSpec := l.tasks[id] != nil && l.tasks[id].request != nil
		if executorID, isExecutor := translate.CustomExecutorID(id); isExecutor {
			hasSpec = l.executors[executorID] != nil && l.executors[executorID].request != nil
		}
		needSpecs = needSpecs || !hasSpec && !model.IsTerminal(entry.GetLatestState())
	}
	return missing, needSpecs
}

// adopt adds the tasks that are new here. The subscription brings their updates.
func (l *link) adopt(s *session, listed map[string]*pb.Update, live []*pb.Task) {
	var added []*task
	for id, entry := range listed {
		if _, isExecutor := translate.CustomExecutorID(id); !isExecutor && l.tasks[id] == nil && l.outbox.acks[id] == nil {
			l.tasks[id] = &task{id: id, executor: id, agent: s.id, incarnation: entry.GetIncarnation(), status: entry.GetStatus()}
			l.tasks[id].ended = model.IsTerminal(entry.GetLatestState())
			added = append(added, l.tasks[id])
		}
	}
	for _, view := range live {
		l.describeExecutor(view)
		if t := l.tasks[view.GetSpec().GetId()]; t != nil && t.incarnation == view.GetIncarnation() {
			t.setSpec(view.GetSpec())
			t.addresses = view.GetAddresses()
		}
	}
	for _, t := range added {
		l.tellTaskAdded(t)
	}
	l.allocatedCache = nil
}

// resolveMissing reports a task that its node has no record of, as after a reboot. It gets its real
// end if the node's history has that, and is otherwise TASK_GONE.
func (l *link) resolveMissing(final *pb.Update) {
	t := l.tasks[final.GetTaskId()]
	switch {
	case t == nil || t.launch != nil:
	case t.terminal() && t.uuid != nil:
		// The node will not repeat this end any more, so the shim must.
		t.synthetic = true
	case final.GetIncarnation() == t.incarnation:
		if model.IsTerminal(final.GetStatus().GetState()) { // or else it was launched since the listing
			l.endTask(t, final.GetStatus())
		}
	case final.GetStatus().GetState() == pb.TaskState_TASK_UNKNOWN: // the node has a damaged record, which may be this task's
		t.status = final.GetStatus()
	default:
		l.endTask(t, agentStatus(pb.TaskState_TASK_GONE, pb.Reason_REASON_AGENT_RESTARTED, "its node has restarted, and no longer has it"))
	}
}
