// Package election decides which of the shims of one set of nodes leads. It runs in tasklet-mesos, and
// touches nothing but the nodes, through which the shims see each other.
//
// A shim leads until it dies or meets one that has led for longer. If none leads, the one that was started first does.
// A shim needs no majority for that, so that one by itself works with any of its nodes. Two can therefore both lead while
// no node sees both. That is harmless but for one thing: each would take the other's frameworks to have left, and tear
// them down. So where there has ever been a second shim, it is that which needs a majority.
package election

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/wait"
)

const (
	renewEvery = 500 * time.Millisecond
	// freshFor is how long a node's answer counts, from when it was asked for. It is less
	// than the node's own patience, so a shim doubts its lead before another can take it.
	freshFor = 3 * time.Second
)

// Config describes a shim.
type Config struct {
	// Address is where frameworks reach it, as HOST:PORT.
	Address string
	Nodes   []string
	Dial    func(endpoint string) (*client.Client, error)
}

// Election is safe for concurrent use.
type Election struct {
	config  Config
	changed chan struct{}
	// announce has a channel for each node, by which that is told at once of a change of the lead.
	announce []chan struct{}

	mu sync.Mutex
	// self is replaced, never changed.
	self *pb.Contender
	// answers has each node's last, in the order of the nodes.
	answers []answer
	// leader is the address of the shim that leads, or empty. hadLeader is true once that has been another.
	leader    string
	hadLeader bool
	// begun is false until each node has been tried.
	begun bool
}

type answer struct {
	*pb.ContendResponse
	asked time.Time
}

// Start returns once each node has been tried. The shim contends until ctx ends.
func Start(ctx context.Context, config Config) *Election {
	e := &Election{
		config: config, changed: make(chan struct{}, 1),
		self: &pb.Contender{Address: config.Address, StartTime: timestamppb.Now()}, answers: make([]answer, len(config.Nodes)),
	}
	for range config.Nodes {
		e.announce = append(e.announce, make(chan struct{}, 1))
	}
	var tried sync.WaitGroup
	for i := range config.Nodes {
		tried.Add(1)
		go e.contendAt(ctx, i, sync.OnceFunc(tried.Done))
	}
	tried.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.begun = true
	e.decide()
	return e
}

// contendAt keeps a call to one node open, and makes a new one after any failure.
func (e *Election) contendAt(ctx context.Context, node int, tried func()) {
	for {
		err := e.converse(ctx, node, tried)
		if status.Code(err) == codes.Unimplemented {
			// A node of an earlier release cannot tell of other shims, and so knows of none.
			e.take(node, answer{&pb.ContendResponse{}, time.Now()})
		} else {
			e.take(node, answer{})
		}
		if tried(); !wait.Sleep(ctx, renewEvery) {
			return
		}
	}
}

func (e *Election) converse(ctx context.Context, node int, answered func()) error {
	c, err := e.config.Dial(e.config.Nodes[node])
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	silence := time.AfterFunc(freshFor, hangUp)
	defer silence.Stop()
	stream, err := c.Mesos.Contend(ctx)
	if err != nil {
		return err
	}
	for {
		e.mu.Lock()
		self := e.self
		e.mu.Unlock()
		asked := time.Now()
		_ = stream.Send(&pb.ContendRequest{Contender: self}) // Recv has the error.
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		silence.Reset(freshFor)
		e.take(node, answer{response, asked})
		answered()
		wait.Woken(ctx, e.announce[node], renewEvery)
	}
}

func (e *Election) take(node int, latest answer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.answers[node] = latest
	if e.begun {
		e.decide()
	}
}

// bySeniority puts leaders before the others, and among either kind the earliest first.
func bySeniority(a, b *pb.Contender) int {
	switch {
	case a.GetLeadTime() != nil && b.GetLeadTime() == nil:
		return -1
	case a.GetLeadTime() == nil && b.GetLeadTime() != nil:
		return 1
	}
	return cmp.Or(a.GetLeadTime().AsTime().Compare(b.GetLeadTime().AsTime()),
		a.GetStartTime().AsTime().Compare(b.GetStartTime().AsTime()), cmp.Compare(a.GetAddress(), b.GetAddress()))
}

// decide needs mu.
func (e *Election) decide() {
	senior := e.self
	settled := false
	for _, a := range e.answers {
		settled = settled || a.GetSettled()
		for _, rival := range a.GetRivals() {
			if bySeniority(rival, senior) < 0 {
				senior = rival
			}
		}
	}
	self := &pb.Contender{Address: e.self.GetAddress(), StartTime: e.self.GetStartTime()}
	leader := ""
	switch {
	case senior != e.self && senior.GetLeadTime() != nil:
		leader = senior.GetAddress()
		e.hadLeader = true
	case senior != e.self:
		// It is about to take the lead.
	case e.self.GetLeadTime() == nil && e.hadLeader && !settled:
		// The nodes have just started, or do not answer. That the leader is not listed does not show that it has died.
	default:
		self.LeadTime = cmp.Or(e.self.GetLeadTime(), timestamppb.Now())
		leader = self.GetAddress()
	}
	e.self = self
	if leader != e.leader {
		e.leader = leader
		slog.Info("the lead has changed", "leader", leader, "leading", self.GetLeadTime() != nil)
		wait.Signal(e.changed)
		for _, node := range e.announce {
			wait.Signal(node)
		}
	}
}

// Leader is the address of the shim that leads, or empty if none is known to.
func (e *Election) Leader() (address string, isSelf bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.leader, e.self.GetLeadTime() != nil
}

// Changed receives after Leader has changed.
func (e *Election) Changed() <-chan struct{} { return e.changed }

// Confirmed reports whether this shim leads, and enough nodes have just said so that no other can think the same of itself.
func (e *Election) Confirmed() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	fresh := 0
	contested := false
	for _, a := range e.answers {
		if time.Since(a.asked) < freshFor {
			fresh++
			contested = contested || a.GetContested()
		}
	}
	return e.self.GetLeadTime() != nil && fresh > 0 && (!contested || 2*fresh > len(e.answers))
}
