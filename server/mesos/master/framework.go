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
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/translate"
)

//nolint:staticcheck // these are Mesos's words, which schedulers look for
var (
	errRemoved    = errors.New("Framework has been removed")
	errFailedOver = errors.New("Framework failed over")
)

type framework struct {
	translate.Framework
	links map[*node]*link
	// dismiss has the couriers tear it down and end.
	dismiss  context.CancelFunc
	couriers sync.WaitGroup

	// stream is nil since absentSince.
	stream      *Stream
	absentSince time.Time
	// recovered is set while it is known only from the nodes.
	recovered  bool
	suppressed map[string]bool
	lastOffer  map[string]uint64
	questions  map[string]question
}

func (m *Master) add(terms translate.Framework) *framework {
	f := &framework{Framework: terms, links: map[*node]*link{}, absentSince: time.Now(), lastOffer: map[string]uint64{}, questions: map[string]question{}}
	m.frameworks[f.ID()] = f
	ctx, dismiss := context.WithCancel(m.ctx)
	f.dismiss = dismiss
	for _, n := range m.nodes {
		l := newLink(f, n)
		f.links[n] = l
		f.couriers.Go(func() { m.carry(ctx, l) })
	}
	m.background.Go(f.couriers.Wait)
	return f
}

func (f *framework) become(terms translate.Framework) {
	f.Framework = terms
	for _, l := range f.links {
		wait.Signal(l.wake)
	}
}

func (m *Master) patienceWith(f *framework) time.Duration {
	if f.recovered {
		return max(f.FailoverTimeout(), m.config.RecoveryTimeout)
	}
	return f.FailoverTimeout()
}

// Subscribe begins a framework's one stream. As in Mesos, most refusals are a
// stream with one ERROR event. The request's principal must have been vouched for.
func (m *Master) Subscribe(request *mesos.Call_Subscribe) (*Stream, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stream := &Stream{ID: uuid.NewString(), master: m, wake: make(chan struct{}, 1)}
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
	f.stream, f.recovered, stream.framework = stream, false, f
	f.send(&mesos.Event{Type: mesos.Event_SUBSCRIBED.Enum(), Subscribed: &mesos.Event_Subscribed{
		FrameworkId: f.Info.GetId(), HeartbeatIntervalSeconds: new(m.config.Heartbeat.Seconds()), MasterInfo: m.info(),
	}})
	f.send(heartbeat)
	for _, l := range f.links {
		clear(l.refused)
		for _, t := range l.tasks {
			if t.uuid != nil && l.stateOf(t) != pb.TaskState_TASK_UNREACHABLE {
				l.forward(t)
			}
		}
	}
	m.allocate(m.nodes...)
	return stream, nil
}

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
		info.User, info.Checkpoint = new(f.Info.GetUser()), new(f.Info.GetCheckpoint())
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
	_, err := m.put(f, info, request.GetSuppressedRoles())
	m.allocate(m.nodes...)
	return err
}

// put changes a framework all or nothing, or adds one if f is nil.
func (m *Master) put(f *framework, info *mesos.FrameworkInfo, suppressed []string) (*framework, error) {
	revision := time.Now().UnixNano()
	if f != nil {
		revision = max(revision, f.Revision+1)
	}
	terms, err := translate.NewFramework(info, revision)
	if err != nil {
		return nil, err
	} else if len(terms.Roles()) > maxRoles {
		return nil, fmt.Errorf("%d roles are over the limit of %d", len(terms.Roles()), maxRoles)
	} else if err := checkRoles(terms, suppressed); err != nil {
		return nil, err
	}
	if f == nil {
		f = m.add(terms)
	}
	was, lastOffer := f.suppressed, f.lastOffer
	f.become(terms)
	f.suppressed, f.lastOffer = map[string]bool{}, map[string]uint64{}
	for _, role := range terms.Roles() {
		f.suppressed[role], f.lastOffer[role] = slices.Contains(suppressed, role), lastOffer[role]
	}
	for role := range was {
		if _, kept := f.suppressed[role]; !kept || was[role] && !f.suppressed[role] {
			f.clearFilters(role)
		}
	}
	m.rescindWhere(func(o *offer) bool { return o.link.framework == f && !slices.Contains(terms.Roles(), o.role) })
	return f, nil
}

func checkRoles(terms translate.Framework, roles []string) error {
	for _, role := range roles {
		if !slices.Contains(terms.Roles(), role) {
			return fmt.Errorf("the framework does not have the role %.80q", role)
		}
	}
	return nil
}

// suppress with false is REVIVE.
func (m *Master) suppress(f *framework, roles []string, suppressed bool) error {
	if err := checkRoles(f.Framework, roles); err != nil {
		return err
	}
	for _, role := range f.Roles() {
		if len(roles) == 0 || slices.Contains(roles, role) {
			if f.suppressed[role] = suppressed; !suppressed {
				f.clearFilters(role)
			}
		}
	}
	m.allocate(m.nodes...)
	return nil
}

func (f *framework) clearFilters(role string) {
	for _, l := range f.links {
		delete(l.refused, role)
	}
}

// disconnect ends the stream, and with it the offers.
func (m *Master) disconnect(f *framework) {
	if f.stream == nil {
		return
	}
	f.stream.end()
	f.stream, f.absentSince = nil, time.Now()
	m.rescindWhere(func(o *offer) bool { return o.link.framework == f })
}

// remove is a teardown. Nodes that are away get it from the tombstone.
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
	f.dismiss()
}

func (m *Master) info() *mesos.MasterInfo {
	address := m.config.Address
	var packed uint32 // Mesos has the address's bytes in network order, read on a little-endian host
	if ip := net.ParseIP(address.GetIp()).To4(); ip != nil {
		packed = binary.LittleEndian.Uint32(ip)
	}
	return &mesos.MasterInfo{
		Id: &m.id, Ip: &packed, Port: new(uint32(address.GetPort())), Hostname: new(address.GetHostname()), Version: new(MesosVersion), Address: address,
	}
}
