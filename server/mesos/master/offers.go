package master

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/mesos/allocator"
	"tasklet/server/mesos/translate"
	"tasklet/server/resources"
)

const (
	defaultRefusal = time.Duration(mesos.Default_Filters_RefuseSeconds) * time.Second
	longestRefusal = 365 * 24 * time.Hour
	// shortestRefusal gives others a turn, and keeps a framework that wants nothing from spinning.
	shortestRefusal = 250 * time.Millisecond
)

type offer struct {
	id        string
	link      *link
	role      string
	resources resources.List
	made      time.Time
}

func sumOf(offers iter.Seq[*offer]) resources.List {
	var lists []resources.List
	for o := range offers {
		lists = append(lists, o.resources)
	}
	return resources.Sum(slices.Values(lists))
}

// allocate offers what is free on the nodes and not on offer already.
func (m *Master) allocate(nodes ...*node) {
	now := time.Now()
	made := map[*framework][]*mesos.Offer{}
	var shares *allocator.Shares
	for _, n := range nodes {
		// What one role has reserved is left for it, so a node may give several offers.
		for n.current && n.info.GetDrain() == nil {
			grant, ok := allocator.Allocate(n.free.Minus(sumOf(maps.Keys(n.offers))), m.candidates(n), now, func() *allocator.Shares {
				if shares == nil {
					shares = m.shares()
				}
				return shares
			})
			if !ok {
				break
			}
			f := m.frameworks[grant.Framework]
			m.offered++
			o := &offer{fmt.Sprintf("%s-O%d", m.id, m.offered), f.links[n], grant.Role, grant.Resources, now}
			m.offers[o.id] = o
			n.offers[o] = true
			f.lastOffer[o.role] = m.offered
			made[f] = append(made[f], o.message())
			if shares != nil {
				shares.Add(grant.Client, grant.Resources)
			}
		}
	}
	for f, offers := range made {
		f.send(&mesos.Event{Type: mesos.Event_OFFERS.Enum(), Offers: &mesos.Event_Offers{Offers: offers}})
	}
}

// candidates lists the subscribed frameworks, in each role that wants offers. One whose tasks on
// the node are not yet listed is left out, since an ID that it launched there could be in use.
func (m *Master) candidates(n *node) (candidates []allocator.Candidate) {
	for _, f := range m.frameworks {
		if l := f.links[n]; f.stream != nil && l.attached() {
			principal := ""
			if m.config.Authenticates {
				principal = f.Info.GetPrincipal()
			}
			for _, role := range f.Roles() {
				if !f.suppressed[role] {
					candidates = append(candidates, allocator.Candidate{
						Client: allocator.Client{Framework: l.id, Role: role}, Principal: principal,
						GPUs: f.Has(pb.Capability_CAPABILITY_GPU_RESOURCES), Refused: l.filters[role], LastOffer: f.lastOffer[role],
					})
				}
			}
		}
	}
	return candidates
}

// shares counts only the nodes that are there.
func (m *Master) shares() *allocator.Shares {
	total := allocator.Amounts{}
	shares := allocator.NewShares(total)
	for _, n := range m.nodes {
		if n.session == nil {
			continue
		}
		total.Add(n.total)
		for o := range n.offers {
			shares.Add(allocator.Client{Framework: o.link.id, Role: o.role}, o.resources)
		}
		for id, f := range m.frameworks {
			for role, held := range f.links[n].allocated() {
				shares.Add(allocator.Client{Framework: id, Role: role}, held)
			}
		}
	}
	return shares
}

// allocated sums the requests of the live tasks and executors by role.
func (l *link) allocated() map[string]resources.List {
	if l.allocatedCache == nil {
		requests := map[string][]resources.List{}
		for _, t := range l.tasks {
			if !t.ended {
				requests[t.role] = append(requests[t.role], t.request)
			}
		}
		for _, e := range l.liveExecutors() {
			requests[e.role] = append(requests[e.role], e.request)
		}
		l.allocatedCache = map[string]resources.List{}
		for role, lists := range requests {
			l.allocatedCache[role] = resources.Sum(slices.Values(lists))
		}
	}
	return l.allocatedCache
}

func (o *offer) message() *mesos.Offer {
	l := o.link
	n := l.node
	config := l.framework.master.config
	message := &mesos.Offer{
		Id: mesos.NewID(o.id), FrameworkId: mesos.NewID(l.id), AgentId: mesos.NewID(n.info.GetId()), Hostname: new(n.info.GetHostname()),
		Url: &mesos.URL{Scheme: new(cmp.Or(config.Scheme, "http")), Path: new("/slave(1)"), Address: &mesos.Address{
			Hostname: new(config.Address.GetHostname()), Ip: new(config.Address.GetIp()), Port: new(int32(n.port)),
		}},
		Attributes: translate.Attributes(n.info.GetAttributes()),
	}
	// A framework with one role may compare whole resources, and would find none that it wants if they named that role (MESOS-8237).
	allocatedTo := ""
	if l.framework.Has(pb.Capability_CAPABILITY_MULTI_ROLE) {
		allocatedTo = o.role
		message.AllocationInfo = &mesos.Resource_AllocationInfo{Role: &o.role}
	}
	message.Resources = translate.Offered(o.resources, allocatedTo, l.framework.isRefined())
	for _, e := range l.liveExecutors() {
		message.ExecutorIds = append(message.ExecutorIds, mesos.NewID(e.id))
	}
	return message
}

// withdraw forgets an offer. Unlike rescind, it tells the scheduler nothing.
func (m *Master) withdraw(o *offer) {
	delete(m.offers, o.id)
	delete(o.link.node.offers, o)
}

// take withdraws the offers that are f's. It fails unless they all are, and can be used together.
func (m *Master) take(f *framework, ids []*mesos.ID) (taken []*offer, err error) {
	for _, id := range ids {
		o := m.offers[id.GetValue()]
		if o == nil || o.link.framework != f {
			err = fmt.Errorf("the offer %.100q is no longer valid", id.GetValue())
			continue
		}
		m.withdraw(o)
		taken = append(taken, o)
		if o.link != taken[0].link || o.role != taken[0].role {
			err = errors.New("offers that are accepted together must be of one agent and one role")
		}
	}
	if len(ids) == 0 {
		err = errors.New("no offer is named")
	}
	return taken, err
}

// decline passes over offers that are no longer valid.
func (m *Master) decline(f *framework, decline *mesos.Call_Decline) {
	offers, _ := m.take(f, decline.GetOfferIds())
	// Fragments of one node are refused as a whole, or the whole would be offered at once.
	type place struct {
		link *link
		role string
	}
	together := map[place][]*offer{}
	for _, o := range offers {
		together[place{o.link, o.role}] = append(together[place{o.link, o.role}], o)
	}
	for at, offers := range together {
		at.link.addFilter(at.role, sumOf(slices.Values(offers)), decline.GetFilters(), false)
		m.allocate(at.link.node)
	}
}

// addFilter keeps what was declined from being offered to the role again for a time. After a launch
// the time may be zero, so that the rest is offered at once.
func (l *link) addFilter(role string, declined resources.List, filters *mesos.Filters, launched bool) {
	pause := min(translate.Seconds(filters.GetRefuseSeconds()), longestRefusal)
	if pause < 0 {
		pause = defaultRefusal
	} else if !launched {
		pause = max(pause, shortestRefusal)
	}
	if pause > 0 {
		l.filters[role] = l.filters[role].With(declined, time.Now(), pause)
	}
}

func (m *Master) rescind(o *offer) {
	m.withdraw(o)
	o.link.framework.send(&mesos.Event{Type: mesos.Event_RESCIND.Enum(), Rescind: &mesos.Event_Rescind{OfferId: mesos.NewID(o.id)}})
}

func (m *Master) rescindWhere(unwanted func(*offer) bool) {
	for _, o := range m.offers {
		if unwanted(o) {
			m.rescind(o)
		}
	}
}

// rescindExcess takes back what a node has since given to another of its clients, or all in a drain.
func (m *Master) rescindExcess(n *node) {
	left := n.free
	for o := range n.offers {
		if _, lacks := left.Lacks(o.resources); lacks || n.info.GetDrain() != nil {
			m.rescind(o)
		} else {
			left = left.Minus(o.resources)
		}
	}
}

// expireOffers keeps a framework that sits on offers from starving the others.
func (m *Master) expireOffers(now time.Time) {
	for _, n := range m.nodes {
		candidates := sync.OnceValue(func() []allocator.Candidate { return m.candidates(n) })
		expired := map[*link]bool{}
		for o := range n.offers {
			if now.Sub(o.made) >= m.config.OfferTimeout && slices.ContainsFunc(candidates(), func(candidate allocator.Candidate) bool { return candidate.Framework != o.link.id }) {
				m.rescind(o)
				expired[o.link] = true
			}
		}
		for l := range expired {
			for _, role := range l.framework.Roles() {
				l.addFilter(role, n.everything(), nil, false)
			}
		}
	}
}

// checkOffered names a resource that is wanted and not offered. The caller begins the sentence with who wants it.
func checkOffered(wanted, offered resources.List) error {
	if short, lacks := offered.Lacks(wanted); lacks {
		return fmt.Errorf("%.300s %.200s, but the offers have %.200s left", short.Name, short.Value(), offered.Get(short.Name).Value())
	}
	return nil
}
