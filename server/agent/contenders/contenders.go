// Package contenders lets the Mesos shims of one node see each other. It runs in taskletd, and
// keeps nothing but what they have last said. Which of them leads is for package election, in the shims.
package contenders

import (
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
)

const (
	// Silence is how long a shim that says nothing stays listed.
	Silence = 4 * time.Second
	// maxSeats is far more shims than any cluster needs.
	maxSeats        = 32
	maxAddressBytes = 300
)

// Table is safe for concurrent use.
type Table struct {
	opened time.Time

	mu    sync.Mutex
	seats map[*Seat]bool
	// firstAddress is that of the first shim, and contested is true once another has come.
	firstAddress string
	contested    bool
}

// Seat is one shim's connection.
type Seat struct {
	table     *Table
	contender *pb.Contender
	heard     time.Time
}

// NewTable is called when the daemon starts.
func NewTable() *Table { return &Table{opened: time.Now(), seats: map[*Seat]bool{}} }

// Join lists nothing until the first Renew.
func (t *Table) Join() *Seat { return &Seat{table: t} }

// Leave takes the shim off the list.
func (s *Seat) Leave() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	delete(s.table.seats, s)
}

// Renew notes what a shim says of itself, and tells it of the others.
func (s *Seat) Renew(self *pb.Contender) (*pb.ContendResponse, error) {
	if self.GetAddress() == "" || len(self.GetAddress()) > maxAddressBytes {
		return nil, status.Errorf(codes.InvalidArgument, "a shim's address must have 1 to %d bytes", maxAddressBytes)
	}
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	response := &pb.ContendResponse{Settled: now.Sub(t.opened) >= Silence}
	for other := range t.seats {
		// One at the same address is this shim on an earlier connection, or one that it has replaced.
		if now.Sub(other.heard) >= Silence || other.contender.GetAddress() == self.GetAddress() {
			delete(t.seats, other)
		} else {
			response.Rivals = append(response.Rivals, other.contender)
		}
	}
	if len(t.seats) >= maxSeats {
		return nil, status.Errorf(codes.ResourceExhausted, "the node has its limit of %d shims", maxSeats)
	}
	s.contender = self
	s.heard = now
	t.seats[s] = true
	if t.firstAddress == "" {
		t.firstAddress = self.GetAddress()
	}
	t.contested = t.contested || self.GetAddress() != t.firstAddress
	response.Contested = t.contested
	return response, nil
}
