// Package allocator decides which framework is offered a node's free resources. It runs in
// tasklet-mesos. It is pure: it does no I/O, and is given the time.
package allocator

import (
	"cmp"
	"slices"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// As in Mesos, less than both of these is not worth an offer.
const (
	leastCPUs resources.Milli = 10
	leastMem  resources.Milli = 32_000
)

// Client is a framework in one of its roles.
type Client struct{ Framework, Role string }

// Candidate is a client that wants offers of one node.
type Candidate struct {
	Client
	// GPUs is whether it may be offered those.
	GPUs bool
	// Principal, unless it is empty, is the only one whose reservations it may be offered.
	Principal string
	Refused   Filters
	// LastOffer is higher for a client that was offered something more recently.
	LastOffer uint64
}

// Grant is what to offer to whom.
type Grant struct {
	Client
	Resources resources.List
}

// Allocate gives all that it may have of what is available to one candidate, by dominant resource
// fairness: first among roles, then among the frameworks of a role, and between
// equals in turn. It calls shares only if there is a choice.
func Allocate(available resources.List, candidates []Candidate, now time.Time, shares func() *Shares) (Grant, bool) {
	available = available.NonEmpty()
	if !worthOffering(available) {
		return Grant{}, false
	}
	reservations := map[string]*pb.Reservation{}
	for _, r := range available.Reserved() {
		reservations[r.Name] = r.Reservation()
	}
	offerTo := func(candidate Candidate) resources.List {
		return available.Where(func(r resources.Resource) bool {
			return (candidate.GPUs || r.PlainName() != resources.GPUs) && candidate.mayUse(reservations[r.Name])
		})
	}
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(candidate Candidate) bool {
		offer := offerTo(candidate)
		return !worthOffering(offer) || candidate.Refused.refuse(offer, now)
	})
	if len(candidates) == 0 {
		return Grant{}, false
	}
	winner := candidates[0]
	if len(candidates) > 1 {
		s := shares()
		winner = slices.MinFunc(candidates, func(a, b Candidate) int {
			return cmp.Or(
				cmp.Compare(s.dominant(s.ofRole[a.Role]), s.dominant(s.ofRole[b.Role])),
				cmp.Compare(s.dominant(s.ofClient[a.Client]), s.dominant(s.ofClient[b.Client])),
				cmp.Compare(a.LastOffer, b.LastOffer), cmp.Compare(a.Framework, b.Framework), cmp.Compare(a.Role, b.Role))
		})
	}
	return Grant{winner.Client, offerTo(winner)}, true
}

func (c Candidate) mayUse(reservation *pb.Reservation) bool {
	return reservation == nil || reservation.GetRole() == c.Role && (c.Principal == "" || c.Principal == reservation.GetPrincipal())
}

// worthOffering is true of anything reserved too, or a framework could not destroy its last volume on a full node.
func worthOffering(list resources.List) bool {
	return list.Get(resources.CPUs).Scalar >= leastCPUs || list.Get(resources.Mem).Scalar >= leastMem || slices.ContainsFunc(list, resources.Resource.IsReserved)
}

// Shares is who holds how much of the cluster, in tasks and in offers.
type Shares struct {
	total    Amounts
	ofRole   map[string]Amounts
	ofClient map[Client]Amounts
}

// Amounts has scalars by name.
type Amounts map[string]resources.Milli

// Add leaves out ranges and sets, which count for no share.
func (a Amounts) Add(list resources.List) {
	for _, r := range list {
		a[r.PlainName()] += r.Scalar
	}
}

// NewShares begins with nothing held.
func NewShares(total Amounts) *Shares {
	return &Shares{total, map[string]Amounts{}, map[Client]Amounts{}}
}

// Add counts something that a client holds.
func (s *Shares) Add(client Client, held resources.List) {
	if s.ofClient[client] == nil {
		s.ofClient[client] = Amounts{}
	}
	if s.ofRole[client.Role] == nil {
		s.ofRole[client.Role] = Amounts{}
	}
	s.ofClient[client].Add(held)
	s.ofRole[client.Role].Add(held)
}

// dominant is the largest fraction of the cluster that held has of any one resource.
func (s *Shares) dominant(held Amounts) (share float64) {
	for name, amount := range held {
		if total := s.total[name]; total > 0 {
			share = max(share, float64(amount)/float64(total))
		}
	}
	return share
}
