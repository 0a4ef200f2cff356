package master

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	masterv1 "tasklet/api/mesos/v1/master"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/translate"
)

//nolint:staticcheck // these are Mesos's words, which schedulers look for
var (
	errRemoved    = errors.New("Framework has been removed")
	errFailedOver = errors.New("Framework failed over")
)

// framework is a scheduler, subscribed or not, that has not been torn down.
type framework struct {
	translate.Framework
	master *Master
	links  map[*node]*link
	// stopWorkers has each worker send the teardown to its node, and then end.
	stopWorkers context.CancelFunc
	workers     sync.WaitGroup

	// stream is nil while the scheduler is not subscribed, which it has been since absentSince.
	stream      *Stream
	absentSince time.Time
	// recovered is set while it is known only from the nodes.
	recovered bool
	// suppressed and lastOffer are by role. lastOffer has the number of the latest offer.
	suppressed map[string]bool
	lastOffer  map[string]uint64
	// queries has, by task ID, the kills and reconciliations that wait for a node to be listed.
	queries map[string]query
	// completed has the last tasks whose ends were acknowledged, oldest first, and ends counts all of those by state.
	completed []completedTask
	ends      map[pb.TaskState]int
}

type completedTask struct {
	link *link
	task *task
}

// complete keeps a task to be shown, without what can be large.
func (f *framework) complete(l *link, t *task) {
	t.status = proto.CloneOf(t.status)
	t.status.FromExecutor = nil
	t.status.Message = fmt.Sprintf("%.300s", t.status.GetMessage())
	t.name = fmt.Sprintf("%.300s", t.name)
	t.labels = nil
	f.completed = append(f.completed[max(len(f.completed)+1-maxCompleted, 0):], completedTask{l, t})
	f.ends[t.status.GetState()]++
}

// add makes a framework with a link to each node, and starts their workers.
func (m *Master) add(checked translate.Framework) *framework {
	f := &framework{
		Framework: checked, master: m, links: map[*node]*link{}, absentSince: time.Now(),
		lastOffer: map[string]uint64{}, queries: map[string]query{}, ends: map[pb.TaskState]int{},
	}
	m.frameworks[f.ID()] = f
	ctx, stopWorkers := context.WithCancel(m.ctx)
	f.stopWorkers = stopWorkers
	for _, n := range m.nodes {
		l := newLink(f, n)
		f.links[n] = l
		f.workers.Go(func() { m.runWorker(ctx, l) })
	}
	m.background.Go(f.workers.Wait)
	return f
}

// setInfo wakes the workers, which register the new info with their nodes.
func (f *framework) setInfo(checked translate.Framework) {
	f.Framework = checked
	for _, l := range f.links {
		wait.Signal(l.wake)
	}
}

// failoverTimeout is how long a framework may stay unsubscribed. One that was found on a node lost
// its subscription to the shim's restart, through no fault of its own, and so gets at least the
// recovery timeout.
func (m *Master) failoverTimeout(f *framework) time.Duration {
	if f.recovered {
		return max(f.FailoverTimeout(), m.config.RecoveryTimeout)
	}
	return f.FailoverTimeout()
}

// Subscribe begins a framework's one stream. As in Mesos, most refusals are a
// stream with one ERROR event. The request's principal must have been authenticated.
func (m *Master) Subscribe(request *mesos.Call_Subscribe) (*Stream, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stream := &Stream{ID: uuid.NewString(), master: m, wake: make(chan struct{}, 1)}
	change := masterv1.Event_FRAMEWORK_UPDATED
	if m.frameworks[request.GetFrameworkInfo().GetId().GetValue()] == nil {
		change = masterv1.Event_FRAMEWORK_ADDED
	}
	f, err := m.admit(request)
	if errors.Is(err, ErrRecovering) {
		return nil, err
	} else if err != nil {
		stream.fail(err)
		return stream, nil
	}
	if f.stream != nil {
		f.stream.fail(errFailedOver)
		m.disconnect(f)
	}
	slog.Info("a framework has subscribed", "framework", f.ID(), "name", f.Info.GetName(), "principal", f.Info.GetPrincipal())
	f.stream = stream
	f.recovered = false
	stream.framework = f
	m.tellFramework(f, change)
	f.send(&mesos.Event{Type: mesos.Event_SUBSCRIBED.Enum(), Subscribed: &mesos.Event_Subscribed{
		FrameworkId: f.Info.GetId(), HeartbeatIntervalSeconds: new(m.config.Heartbeat.Seconds()), MasterInfo: m.Info(),
	}})
	f.send(heartbeat)
	for _, l := range f.links {
		// As in Mesos, a new subscription forgets what was declined, and is sent again each
		// update that awaits an acknowledgement.
		clear(l.filters)
		for _, o := range l.operations {
			o.sent = time.Time{}
		}
		for _, t := range l.tasks {
			if t.uuid != nil && l.stateOf(t) != pb.TaskState_TASK_UNREACHABLE {
				l.forward(t)
			}
		}
	}
	m.allocate(m.nodes...)
	return stream, nil
}

// admit finds or makes the framework of a subscription. An ID that is not known here is accepted
// only after some node has been reached, since until then it could be another principal's.
func (m *Master) admit(request *mesos.Call_Subscribe) (*framework, error) {
	info := proto.CloneOf(request.GetFrameworkInfo())
	id := info.GetId().GetValue()
	f := m.frameworks[id]
	_, removed := m.removed.owners[id]
	switch {
	case m.ctx.Err() != nil:
		return nil, ErrRecovering
	case removed:
		return nil, errRemoved
	case f != nil && f.Info.GetPrincipal() != info.GetPrincipal():
		return nil, fmt.Errorf("the framework %q belongs to another principal", id)
	case f != nil:
		info.User = new(f.Info.GetUser())
		info.Checkpoint = new(f.Info.GetCheckpoint())
	case len(m.frameworks) >= maxFrameworks:
		return nil, fmt.Errorf("the shim has its limit of %d frameworks; tear some down", maxFrameworks)
	case id == "":
		info.Id = mesos.NewID(uuid.NewString())
	case slices.ContainsFunc(m.nodes, func(n *node) bool { return n.foreign[id] }):
		return nil, fmt.Errorf("the ID %q is that of a framework which was not registered through the shim; subscribe with no ID", id)
	case !slices.ContainsFunc(m.nodes, func(n *node) bool { return n.info != nil }):
		return nil, ErrRecovering
	}
	return m.put(f, info, request.GetSuppressedRoles())
}

func (m *Master) updateFramework(f *framework, request *mesos.Call_Subscribe) error {
	info := request.GetFrameworkInfo()
	if info.GetId().GetValue() != f.ID() {
		return errors.New("framework_info.id must be the call's framework_id")
	} else if info.GetPrincipal() != f.Info.GetPrincipal() || info.GetUser() != f.Info.GetUser() || info.GetCheckpoint() != f.Info.GetCheckpoint() {
		return errors.New("a framework's principal, user and checkpoint cannot change")
	}
	if _, err := m.put(f, info, request.GetSuppressedRoles()); err != nil {
		return err
	}
	m.tellFramework(f, masterv1.Event_FRAMEWORK_UPDATED)
	m.allocate(m.nodes...)
	return nil
}

// put changes a framework all or nothing, or adds one if f is nil.
func (m *Master) put(f *framework, info *mesos.FrameworkInfo, suppressed []string) (*framework, error) {
	revision := time.Now().UnixNano()
	if f != nil {
		revision = max(revision, f.Revision+1)
	}
	checked, err := translate.NewFramework(info, revision)
	if err != nil {
		return nil, err
	} else if len(checked.Roles()) > maxRoles {
		return nil, fmt.Errorf("%d roles are over the limit of %d", len(checked.Roles()), maxRoles)
	} else if err := checkRoles(checked, suppressed); err != nil {
		return nil, err
	}
	if f == nil {
		f = m.add(checked)
	}
	was := f.suppressed
	lastOffer := f.lastOffer
	f.setInfo(checked)
	f.suppressed = map[string]bool{}
	f.lastOffer = map[string]uint64{}
	for _, role := range checked.Roles() {
		f.suppressed[role] = slices.Contains(suppressed, role)
		f.lastOffer[role] = lastOffer[role]
	}
	for role := range was {
		if _, kept := f.suppressed[role]; !kept || was[role] && !f.suppressed[role] {
			f.clearFilters(role)
		}
	}
	m.rescindWhere(func(o *offer) bool { return o.link.framework == f && !slices.Contains(checked.Roles(), o.role) })
	return f, nil
}

func checkRoles(checked translate.Framework, roles []string) error {
	for _, role := range roles {
		if !slices.Contains(checked.Roles(), role) {
			return fmt.Errorf("the framework does not have the role %.80q", role)
		}
	}
	return nil
}

// suppress stops the offers for some roles, or for all if none is named. With false it is REVIVE,
// which also clears their filters.
func (m *Master) suppress(f *framework, roles []string, suppressed bool) error {
	if err := checkRoles(f.Framework, roles); err != nil {
		return err
	}
	for _, role := range f.Roles() {
		if len(roles) == 0 || slices.Contains(roles, role) {
			f.suppressed[role] = suppressed
			if !suppressed {
				f.clearFilters(role)
			}
		}
	}
	m.allocate(m.nodes...)
	return nil
}

func (f *framework) clearFilters(role string) {
	for _, l := range f.links {
		delete(l.filters, role)
	}
}

// disconnect ends the stream, and with it the offers.
func (m *Master) disconnect(f *framework) {
	if f.stream == nil {
		return
	}
	f.stream.end()
	f.stream = nil
	f.absentSince = time.Now()
	m.rescindWhere(func(o *offer) bool { return o.link.framework == f })
	m.tellFramework(f, masterv1.Event_FRAMEWORK_UPDATED)
}

// remove tears a framework down. The workers tell the nodes that are connected, and a node that is
// away learns of it from the tombstone when it returns.
func (m *Master) remove(f *framework, why string) {
	if m.frameworks[f.ID()] != f {
		return
	}
	slog.Info("tearing down a framework", "framework", f.ID(), "why", why)
	if f.stream != nil {
		f.stream.fail(errRemoved)
	}
	m.disconnect(f)
	delete(m.frameworks, f.ID())
	m.removed.add(f.ID(), f.Info.GetPrincipal())
	m.tellFramework(f, masterv1.Event_FRAMEWORK_REMOVED)
	f.stopWorkers()
}

// Info needs no lock.
func (m *Master) Info() *mesos.MasterInfo {
	address := m.config.Address
	var packed uint32 // Mesos has the address's bytes in network order, read on a little-endian host
	if ip := net.ParseIP(address.GetIp()).To4(); ip != nil {
		packed = binary.LittleEndian.Uint32(ip)
	}
	return &mesos.MasterInfo{
		Id: &m.id, Ip: &packed, Port: new(uint32(address.GetPort())), Hostname: new(address.GetHostname()), Version: new(MesosVersion), Address: address,
	}
}
