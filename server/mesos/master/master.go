// Package master acts as a Mesos master in front of tasklet nodes. It runs in tasklet-mesos, and
// touches nothing but the Task API of each node. It stores nothing: what it has in memory comes
// from the nodes and from the frameworks that subscribe, and each node's own admission has the last
// word.
//
// A scheduler's call only changes memory, under one lock, and wakes the goroutine that does the
// I/O. There are three kinds:
//
//   - One for each node keeps a session with it, and polls what is free (node.go).
//   - One worker for each link, which is a framework on a node, sends that node the
//     framework's launches, kills and acknowledgements (worker.go).
//   - One applies the timeouts (runTimeouts).
//
// Events for a scheduler wait in its Stream until the HTTP handler reads them.
package master

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/google/uuid"

	"tasklet/api/client"
	mesos "tasklet/api/mesos/v1"
	"tasklet/runtime/wait"
	"tasklet/server/policy"
)

// MesosVersion is the release whose protocol is spoken. Clients compare it to
// decide which features to use.
const MesosVersion = "1.11.0"

// docs/reference/mesos.md lists these.
const (
	// maxFrameworks counts those that are not torn down.
	maxFrameworks = 512
	maxRoles      = 256
	// maxRemoved counts the torn-down frameworks that are remembered.
	maxRemoved = 10_000
	// maxQueries counts a framework's tasks that wait to be reconciled.
	maxQueries = 1 << 16
	// maxBacklog counts the events that wait for a reader, beyond two for each of its tasks.
	maxBacklog = 2 * maxQueries
	// maxQueuedBytes is for the events of all readers together, beyond some for each live task.
	maxQueuedBytes     = 32 << 20
	queuedBytesPerTask = 1 << 10
	// maxMessageBytes is for all messages that wait for their nodes.
	maxMessageBytes = 16 << 20
	// maxCompleted counts the ended tasks of a framework that are still shown.
	maxCompleted = 100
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
	// Dial, if it is set, connects to the node of an endpoint in another way.
	Dial func(ctx context.Context, endpoint string) (net.Conn, error)
	// Policy limits what each principal launches.
	Policy policy.Policy
	// Authenticates is true if principals are proved. A reservation is then offered only to the one that made it.
	Authenticates bool
	// Address is where frameworks reach the shim, and Scheme is http or https.
	Address *mesos.Address
	Scheme  string
	// AgentPorts has the shim's port for each node's own endpoints. It may be nil.
	AgentPorts []int
	// LeadIsConfirmed, if it is set, must be true for a framework to be torn down for its absence.
	LeadIsConfirmed func() bool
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

	// mu guards the fields below and all that they lead to, and is never held across I/O. The
	// caller of a method must hold it, unless the method is exported, takes a context or a
	// session, or says that it takes the lock.
	mu         sync.Mutex
	nodes      []*node
	frameworks map[string]*framework
	removed    tombstones
	offers     map[string]*offer
	// offered counts the offers so far.
	offered uint64
	// backlogged has the streams with events that wait, and queuedBytes is the size of all those.
	backlogged  map[*Stream]bool
	queuedBytes int
	// messageBytes is the cost of all messages in outboxes.
	messageBytes int
	watches      map[*Watch]bool
}

// Open returns once each node has been tried, so that the frameworks on those
// that answer are known.
func Open(ctx context.Context, config Config) (*Master, error) {
	m := &Master{
		config: config, id: uuid.NewString(), started: time.Now(),
		frameworks: map[string]*framework{}, offers: map[string]*offer{}, removed: tombstones{owners: map[string]string{}},
		backlogged: map[*Stream]bool{}, watches: map[*Watch]bool{},
	}
	if err := config.CheckNodes(); err != nil {
		return nil, err
	}
	for _, endpoint := range config.Nodes {
		m.nodes = append(m.nodes, newNode(endpoint))
	}
	for i, port := range config.AgentPorts {
		m.nodes[i].port = port
	}
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	for _, n := range m.nodes {
		m.background.Go(func() { m.watch(m.ctx, n) })
	}
	m.background.Go(func() { m.runTimeouts(m.ctx) })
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
	for w := range m.watches {
		w.end()
	}
	m.mu.Unlock()
	m.background.Wait()
}

// CheckNodes refuses endpoints or a TLSDir that no client could be made of. It calls no node.
func (c Config) CheckNodes() error {
	for _, endpoint := range c.Nodes {
		connection, err := c.Connect(endpoint)
		if errors.Is(err, client.ErrNoCertificate) {
			return fmt.Errorf("node: %w, as --node-tls-dir", err)
		} else if err != nil {
			return fmt.Errorf("node: %w", err)
		}
		_ = connection.Close()
	}
	return nil
}

// Connect makes a client that repeats no call. A node that was away may have rebooted, so a failure
// must end the session, and the next one begins by asking who the node is.
func (c Config) Connect(endpoint string) (*client.Client, error) {
	options := client.Options{Patience: time.Nanosecond, TLSDir: c.TLSDir}
	if c.Dial != nil {
		options.Dial = func(ctx context.Context) (net.Conn, error) { return c.Dial(ctx, endpoint) }
	}
	return client.New(endpoint, options)
}

const tick = 250 * time.Millisecond

// runTimeouts marks silent nodes as unreachable, tears down frameworks whose failover timeout has
// passed, and rescinds offers that are held too long. It looks at the present state on each tick,
// and so there is no timer that could fire for an object that is gone.
func (m *Master) runTimeouts(ctx context.Context) {
	for wait.Sleep(ctx, tick) {
		// Without the lead, a framework that is absent here may be subscribed to another shim.
		leads := m.config.LeadIsConfirmed == nil || m.config.LeadIsConfirmed()
		m.mu.Lock()
		now := time.Now()
		for _, n := range m.nodes {
			if n.session == nil && n.unreachable.IsZero() && now.Sub(n.lastSeen) >= m.config.NodeTimeout {
				m.markUnreachable(n, now)
			}
		}
		for _, f := range m.frameworks {
			if leads && ctx.Err() == nil && f.stream == nil && now.Sub(f.absentSince) >= m.failoverTimeout(f) {
				m.remove(f, "its failover timeout has passed")
			}
		}
		m.expireOffers(now)
		m.mu.Unlock()
	}
}

// tombstones remembers the frameworks that were last torn down, and their principals. It refuses a
// new subscription of such a framework, and lets a node that was away be told on its return.
type tombstones struct {
	owners map[string]string
	order  []string
}

func (t *tombstones) add(id, principal string) {
	if _, known := t.owners[id]; known {
		return
	}
	t.owners[id] = principal
	t.order = append(t.order, id)
	if len(t.order) > maxRemoved {
		delete(t.owners, t.order[0])
		t.order = t.order[1:]
	}
}
