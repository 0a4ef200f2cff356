// Package master plays a Mesos master in front of tasklet nodes. It stores
// nothing: what it has in memory comes from the nodes and from the frameworks
// that subscribe, and each node's own admission is the last word.
//
// One goroutine watches each node (node.go), and one carries each framework's
// business to each node (courier.go). Calls only change memory and wake those.
package master

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"tasklet/api/client"
	mesos "tasklet/api/mesos/v1"
	"tasklet/runtime/wait"
)

// MesosVersion is the release whose protocol is spoken. Clients compare it to
// decide which features to use.
const MesosVersion = "1.11.0"

// docs/mesos.md lists these.
const (
	maxFrameworks = 512
	maxRoles      = 256
	// maxRemoved counts the torn-down frameworks that are remembered.
	maxRemoved = 10_000
	// maxQuestions counts a framework's tasks that wait to be reconciled.
	maxQuestions = 1 << 16
	// maxBacklog counts the events that wait for a reader, beyond two for each of its tasks.
	maxBacklog = 2 * maxQuestions
)

// The kinds of refusal. Any other error means that the call is invalid.
var (
	ErrNotSubscribed = errors.New("the framework is not subscribed")
	ErrRecovering    = errors.New("no node has been reached yet, so the framework's owner is not known; try again")
)

// Config describes a shim.
type Config struct {
	// Nodes are endpoints, and TLSDir the client's identity for those on TCP.
	Nodes  []string
	TLSDir string
	// Address is where frameworks reach the shim.
	Address *mesos.Address
	// NodeTimeout is how long a node may be silent before it is unreachable.
	NodeTimeout time.Duration
	// OfferTimeout is how long an offer may be held while another framework wants offers.
	OfferTimeout time.Duration
	// RecoveryTimeout is the least time to subscribe for a framework that was found on a node.
	RecoveryTimeout time.Duration
	Heartbeat       time.Duration
}

// Master is safe for concurrent use.
type Master struct {
	config  Config
	id      string
	started time.Time

	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	// mu guards the rest and all that it leads to, and is never held across I/O.
	// A method needs it unless it is exported or takes a context or a session.
	mu         sync.Mutex
	nodes      []*node
	frameworks map[string]*framework
	removed    tombstones
	offers     map[string]*offer
	// offered counts the offers so far.
	offered uint64
}

// Open returns once each node has been tried, so that the frameworks on those
// that answer are known.
func Open(ctx context.Context, config Config) (*Master, error) {
	m := &Master{
		config: config, id: uuid.NewString(), started: time.Now(),
		frameworks: map[string]*framework{}, offers: map[string]*offer{}, removed: tombstones{owners: map[string]string{}},
	}
	for _, endpoint := range config.Nodes {
		c, err := m.dial(endpoint)
		if err != nil {
			return nil, fmt.Errorf("node: %w", err)
		}
		_ = c.Close()
		m.nodes = append(m.nodes, newNode(endpoint))
	}
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	for _, n := range m.nodes {
		m.background.Go(func() { m.watch(m.ctx, n) })
	}
	m.background.Go(func() { m.keepTime(m.ctx) })
	for _, n := range m.nodes {
		select {
		case <-n.tried:
		case <-ctx.Done():
		}
	}
	return m, nil
}

// Close ends the subscriptions. It starts no failover timeout, and tasks go on.
func (m *Master) Close() {
	m.mu.Lock()
	m.cancel()
	for _, f := range m.frameworks {
		m.disconnect(f)
	}
	m.mu.Unlock()
	m.background.Wait()
}

// dial makes a client that repeats nothing, since a failure must end its session.
func (m *Master) dial(endpoint string) (*client.Client, error) {
	return client.New(endpoint, client.Options{Patience: time.Nanosecond, TLSDir: m.config.TLSDir})
}

const tick = 250 * time.Millisecond

// keepTime does all that falls due. There is no timer that could outlive its object.
func (m *Master) keepTime(ctx context.Context) {
	for wait.Sleep(ctx, tick) {
		m.mu.Lock()
		now := time.Now()
		for _, n := range m.nodes {
			if n.session == nil && n.unreachable.IsZero() && now.Sub(n.heard) >= m.config.NodeTimeout {
				m.markUnreachable(n, now)
			}
		}
		for _, f := range m.frameworks {
			if ctx.Err() == nil && f.stream == nil && now.Sub(f.absentSince) >= m.patienceWith(f) {
				m.remove(f, "its failover timeout has passed")
			}
		}
		m.expireOffers(now)
		m.mu.Unlock()
	}
}

// tombstones has the principals of the frameworks that were last torn down.
type tombstones struct {
	owners map[string]string
	order  []string
}

func (t *tombstones) add(id, principal string) {
	if _, known := t.owners[id]; known {
		return
	}
	t.owners[id], t.order = principal, append(t.order, id)
	if len(t.order) > maxRemoved {
		delete(t.owners, t.order[0])
		t.order = t.order[1:]
	}
}
