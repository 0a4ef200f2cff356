package master

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"tasklet/api/client"
	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/translate"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// An operation reserves or unreserves resources, or creates or destroys volumes. It is in the outbox until its node
// has answered. The node then lists it, if it has an ID, until it is acknowledged. So the shim stores nothing of it.

// resendOperationsEvery is the pause before the status of an operation is sent again.
const resendOperationsEvery = 10 * time.Second

// enqueueOperation checks an operation and puts it in the outbox. It returns the offers as the operation leaves them.
func (l *link) enqueueOperation(operation *mesos.Offer_Operation, principal, role string, offered resources.List) (resources.List, error) {
	from, to, err := translate.Conversion(operation, role, principal)
	if err != nil {
		return offered, err
	}
	request := &pb.ConvertResourcesRequest{
		FrameworkId: l.id, OperationId: operation.GetId().GetValue(), Token: client.NewToken(tokenLife), From: from.ReservedProto(), To: to.ReservedProto(),
	}
	if _, err := model.CheckConversion(request); err != nil {
		return offered, model.Plain(err)
	}
	if err := checkOffered(from, offered); err != nil {
		return offered, fmt.Errorf("it needs %w", err)
	} else if err := model.CheckVolumesWhole(from, offered); err != nil {
		return offered, model.Plain(err)
	} else if len(l.outbox.operations) >= model.MaxOperations {
		return offered, errors.New("too many operations wait for this node")
	}
	l.outbox.operations = append(l.outbox.operations, request)
	l.node.beginChange()
	wait.Signal(l.wake)
	return resources.Add(offered.Minus(from), to), nil
}

// convert sends the first operation of the outbox to its node. It returns an error only if the outcome is unknown.
func (m *Master) convert(s *session, l *link, request *pb.ConvertResourcesRequest) error {
	_, err := call(s, s.Mesos.ConvertResources, request)
	if isOutage(err) {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		l.dropOperation(mesos.OperationState_OPERATION_FAILED, status.Convert(err).Message())
		return nil
	}
	l.outbox.operations = l.outbox.operations[1:]
	if id := request.GetOperationId(); id != "" {
		l.operations[id] = &operation{}
	}
	l.node.endChange()
	return nil
}

// dropOperation gives up on the first operation of the outbox.
func (l *link) dropOperation(state mesos.OperationState, why string) {
	l.framework.refuseOperation(mesos.NewID(l.outbox.operations[0].GetOperationId()), l.node.info.GetId(), state, why)
	l.outbox.operations = l.outbox.operations[1:]
	l.node.endChange()
}

// refuseOperation logs too, since a framework that gives an operation no ID has no other way to learn why.
func (f *framework) refuseOperation(id *mesos.ID, agent string, state mesos.OperationState, why string) {
	slog.Warn("an operation on resources is refused", "framework", f.ID(), "agent", agent, "why", why)
	if id != nil {
		f.updateOperation(&mesos.OperationStatus{OperationId: id, AgentId: mesos.NewID(agent), State: &state, Message: &why})
	}
}

func (f *framework) updateOperation(given *mesos.OperationStatus) {
	f.send(&mesos.Event{Type: mesos.Event_UPDATE_OPERATION_STATUS.Enum(), UpdateOperationStatus: &mesos.Event_UpdateOperationStatus{Status: given}})
}

// operation is one that its node has made.
type operation struct {
	// listed is nil until a poll of the node has shown it.
	listed *pb.Operation
	// sent is when its status last went out.
	sent         time.Time
	acknowledged bool
}

// observeOperations takes in the operations that a node lists, and sends the statuses that are due.
func (m *Master) observeOperations(n *node) {
	byFramework := map[string]map[string]*pb.Operation{}
	for _, listed := range n.info.GetReservations().GetOperations() {
		if byFramework[listed.GetFrameworkId()] == nil {
			byFramework[listed.GetFrameworkId()] = map[string]*pb.Operation{}
		}
		byFramework[listed.GetFrameworkId()][listed.GetId()] = listed
	}
	for id, f := range m.frameworks {
		f.links[n].observeOperations(byFramework[id])
	}
}

func (l *link) observeOperations(listed map[string]*pb.Operation) {
	for id := range l.operations {
		// A poll that is not current may have been answered before the operation was made.
		if listed[id] == nil && l.node.current {
			delete(l.operations, id)
		}
	}
	for id, made := range listed {
		o := l.operations[id]
		if o == nil || !bytes.Equal(o.listed.GetUuid(), made.GetUuid()) {
			o = &operation{listed: made}
			l.operations[id] = o
		}
		if !o.acknowledged && l.framework.stream != nil && time.Since(o.sent) >= resendOperationsEvery {
			o.sent = time.Now()
			finished := l.finished(made)
			finished.Uuid = &mesos.UUID{Value: made.GetUuid()}
			l.framework.updateOperation(finished)
		}
	}
}

func (l *link) finished(made *pb.Operation) *mesos.OperationStatus {
	converted, _ := resources.FromReservedProto(made.GetConverted())
	return &mesos.OperationStatus{
		OperationId: mesos.NewID(made.GetId()), AgentId: mesos.NewID(l.node.info.GetId()), State: mesos.OperationState_OPERATION_FINISHED.Enum(),
		ConvertedResources: translate.Offered(converted, "", l.framework.isRefined()),
	}
}

func (f *framework) isRefined() bool { return f.Has(pb.Capability_CAPABILITY_RESERVATION_REFINEMENT) }

func (f *framework) acknowledgeOperation(ack *mesos.Call_AcknowledgeOperationStatus) {
	for _, l := range f.links {
		if o := l.operations[ack.GetOperationId().GetValue()]; o != nil && o.listed != nil && bytes.Equal(o.listed.GetUuid(), ack.GetUuid()) && !o.acknowledged {
			o.acknowledged = true
			l.outbox.operationAcks = append(l.outbox.operationAcks, &pb.AcknowledgeOperationRequest{FrameworkId: l.id, Uuid: ack.GetUuid()})
			wait.Signal(l.wake)
		}
	}
}

// operationStatuses has, by ID, the framework's operations that are not acknowledged.
func (f *framework) operationStatuses() map[string]*mesos.OperationStatus {
	statuses := map[string]*mesos.OperationStatus{}
	for n, l := range f.links {
		pending := func(id string) {
			state := mesos.OperationState_OPERATION_PENDING
			if !n.unreachable.IsZero() {
				state = mesos.OperationState_OPERATION_UNREACHABLE
			}
			statuses[id] = &mesos.OperationStatus{OperationId: mesos.NewID(id), AgentId: mesos.NewID(n.info.GetId()), State: &state}
		}
		for id, o := range l.operations {
			if o.listed == nil {
				pending(id)
			} else if !o.acknowledged {
				statuses[id] = l.finished(o.listed)
			}
		}
		for _, request := range l.outbox.operations {
			if id := request.GetOperationId(); id != "" {
				pending(id)
			}
		}
	}
	return statuses
}

// reconcileOperations reports the operations that are named or, with none, all of them.
func (m *Master) reconcileOperations(f *framework, asked []*mesos.Call_ReconcileOperations_Operation) error {
	if len(asked) > maxQueries {
		return fmt.Errorf("at most %d operations can be asked about at a time", maxQueries)
	}
	statuses := f.operationStatuses()
	if len(asked) == 0 {
		for _, known := range statuses {
			f.updateOperation(known)
		}
	}
	// A node that has not been reached may have any operation.
	recovering := slices.ContainsFunc(m.nodes, func(n *node) bool { return n.info == nil && n.unreachable.IsZero() })
	for _, one := range asked {
		if known := statuses[one.GetOperationId().GetValue()]; known != nil {
			f.updateOperation(known)
			continue
		}
		state := mesos.OperationState_OPERATION_UNKNOWN
		switch n := m.nodeOf(one.GetAgentId().GetValue()); {
		case n != nil && !n.unreachable.IsZero():
			state = mesos.OperationState_OPERATION_UNREACHABLE
		case n != nil && !n.current, n == nil && recovering:
			state = mesos.OperationState_OPERATION_RECOVERING
		}
		f.updateOperation(&mesos.OperationStatus{OperationId: one.GetOperationId(), AgentId: one.GetAgentId(), State: &state})
	}
	return nil
}
