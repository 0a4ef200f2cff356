package master

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	"tasklet/runtime/wait"
	"tasklet/server/model"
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
	case len(call.GetSubscribe().GetOfferConstraints().GetRoleConstraints())+len(call.GetUpdateFramework().GetOfferConstraints().GetRoleConstraints()) > 0:
		return errors.New("offer_constraints are not supported by tasklet; leave them out, and decline the offers whose attributes do not suit")
	case kind == mesos.Call_ACKNOWLEDGE && len(call.GetAcknowledge().GetUuid()) != len(uuid.Nil):
		return errors.New("the uuid must be the update's 16 bytes")
	}
	// This comes before the info is copied and written as JSON, which can be six times as long.
	if size := proto.Size(call.GetSubscribe().GetFrameworkInfo()) + proto.Size(call.GetUpdateFramework().GetFrameworkInfo()); size > model.MaxFrameworkBytes {
		return fmt.Errorf("framework_info is %d bytes, over the limit of %d", size, model.MaxFrameworkBytes)
	}
	if count := len(call.GetSubscribe().GetSuppressedRoles()) + len(call.GetUpdateFramework().GetSuppressedRoles()) +
		len(call.GetSuppress().GetRoles()) + len(call.GetRevive().GetRoles()); count > maxRoles {
		return fmt.Errorf("%d roles are over the limit of %d", count, maxRoles)
	}
	return nil
}

// Call carries out a checked call other than SUBSCRIBE.
func (m *Master) Call(ctx context.Context, caller Caller, call *mesos.Call) error {
	f, err := m.handleCall(caller, call)
	if err == nil && call.GetType() == mesos.Call_TEARDOWN {
		f.awaitTeardown(ctx)
	}
	return err
}

// awaitTeardown comes before the answer to a teardown. The tombstone is only in memory. If the shim crashed before
// a node had heard of the teardown, it would find the framework there again and take it for a live one.
// So the answer waits a short time for the workers, whose last act is to tell their nodes.
func (f *framework) awaitTeardown(ctx context.Context) {
	done := make(chan struct{})
	go func() {
		f.workers.Wait()
		close(done)
	}()
	wait.Woken(ctx, done, 2*teardownWait)
}

// handleCall checks that the caller holds the framework's current subscription, and then dispatches
// the call. It takes the lock.
func (m *Master) handleCall(caller Caller, call *mesos.Call) (*framework, error) {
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
		return f, m.dispatch(f, caller, call)
	}
}

// dispatch applies a call to memory. The link's worker sends on whatever a node must hear of it.
func (m *Master) dispatch(f *framework, caller Caller, call *mesos.Call) error {
	switch call.GetType() {
	case mesos.Call_ACCEPT:
		// Not the framework's principal, which with no authentication is only a claim.
		return m.accept(f, caller.Principal, call.GetAccept())
	case mesos.Call_KILL:
		return m.kill(f, call.GetKill())
	case mesos.Call_RECONCILE:
		return m.reconcile(f, call.GetReconcile().GetTasks())
	case mesos.Call_RECONCILE_OPERATIONS:
		return m.reconcileOperations(f, call.GetReconcileOperations().GetOperations())
	case mesos.Call_MESSAGE:
		return m.sendMessage(f, call.GetMessage())
	case mesos.Call_ACKNOWLEDGE_OPERATION_STATUS:
		f.acknowledgeOperation(call.GetAcknowledgeOperationStatus())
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
		return fmt.Errorf("the call %v is not supported by tasklet, which makes no inverse offers", call.GetType())
	}
	return nil
}
