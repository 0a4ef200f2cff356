package master

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	mesos "tasklet/api/mesos/v1"
	"tasklet/runtime/wait"
)

// Caller is who makes a call.
type Caller struct {
	// Principal is empty if there is no authentication.
	Principal string
	StreamID  string
}

// Check refuses a call that is wrong in itself.
func Check(call *mesos.Call) error {
	kind := call.GetType()
	fields := call.ProtoReflect().Descriptor().Fields()
	body := fields.ByTextName(strings.ToLower(kind.String()))
	switch {
	case kind == mesos.Call_UNKNOWN || mesos.Call_Type_name[int32(kind)] == "":
		return errors.New("the call's type is missing or unknown")
	case body != nil && !call.ProtoReflect().Has(body) && kind != mesos.Call_REVIVE && kind != mesos.Call_SUPPRESS:
		return fmt.Errorf("a call of the type %v needs the field %s", kind, body.Name())
	case kind == mesos.Call_SUBSCRIBE && call.GetFrameworkId().GetValue() != call.GetSubscribe().GetFrameworkInfo().GetId().GetValue():
		return errors.New("framework_id and subscribe.framework_info.id must be the same")
	case kind != mesos.Call_SUBSCRIBE && call.GetFrameworkId() == nil:
		return errors.New("the call needs a framework_id")
	case kind == mesos.Call_ACKNOWLEDGE && len(call.GetAcknowledge().GetUuid()) != len(uuid.Nil):
		return errors.New("the uuid must be the update's 16 bytes")
	}
	return nil
}

// Call carries out a checked call other than SUBSCRIBE.
func (m *Master) Call(ctx context.Context, caller Caller, call *mesos.Call) error {
	f, err := m.carryOut(caller, call)
	if err == nil && call.GetType() == mesos.Call_TEARDOWN {
		// Only the nodes can keep a teardown through a crash of ours, so give it time to reach them.
		told := make(chan struct{})
		go func() { f.couriers.Wait(); close(told) }()
		wait.Woken(ctx, told, 2*teardownWait)
	}
	return err
}

// carryOut takes the lock.
func (m *Master) carryOut(caller Caller, call *mesos.Call) (*framework, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := call.GetFrameworkId().GetValue()
	switch f := m.frameworks[id]; {
	case f == nil || caller.Principal != "" && caller.Principal != f.Info.GetPrincipal():
		return nil, fmt.Errorf("there is no framework %.255q of this principal", id)
	case f.stream == nil:
		return nil, ErrNotSubscribed
	case caller.StreamID != f.stream.ID:
		return nil, errors.New("the header Mesos-Stream-Id must be that of the framework's current subscription")
	default:
		return f, m.dispatch(f, call)
	}
}

func (m *Master) dispatch(f *framework, call *mesos.Call) error {
	switch call.GetType() {
	case mesos.Call_ACCEPT:
		return m.accept(f, call.GetAccept())
	case mesos.Call_KILL:
		return m.kill(f, call.GetKill())
	case mesos.Call_RECONCILE:
		return m.reconcile(f, call.GetReconcile().GetTasks())
	case mesos.Call_SUPPRESS:
		return m.suppress(f, call.GetSuppress().GetRoles(), true)
	case mesos.Call_REVIVE:
		return m.suppress(f, call.GetRevive().GetRoles(), false)
	case mesos.Call_UPDATE_FRAMEWORK:
		return m.updateFramework(f, call.GetUpdateFramework())
	case mesos.Call_DECLINE:
		m.decline(f, call.GetDecline())
	case mesos.Call_ACKNOWLEDGE:
		ack := call.GetAcknowledge()
		if l, t := f.find(ack.GetTaskId().GetValue(), ack.GetAgentId().GetValue()); t != nil {
			l.acknowledge(t, ack.GetUuid())
		}
	case mesos.Call_SHUTDOWN:
		f.shutDown(call.GetShutdown())
	case mesos.Call_TEARDOWN:
		m.disconnect(f)
		m.remove(f, "it asked for that")
		m.allocate(m.nodes...)
	case mesos.Call_REQUEST: // a hint, which Mesos's own allocator ignores too
	default:
		return fmt.Errorf("the call %v is not supported by tasklet, which has no custom executors, inverse offers or operations on resources", call.GetType())
	}
	return nil
}

// shutDown kills the tasks that Mesos would have run under an executor.
func (f *framework) shutDown(request *mesos.Call_Shutdown) {
	for _, l := range f.links {
		for _, t := range l.tasks {
			if t.agent == request.GetAgentId().GetValue() && t.executor == request.GetExecutorId().GetValue() {
				l.kill(t, nil)
			}
		}
	}
}
