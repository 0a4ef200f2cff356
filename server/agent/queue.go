package agent

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// queue gives room to the tasks that wait for it, strictly in the order of their
// tickets, so that a large task is not kept waiting by small ones that came later.
//
// Like the table it is a cache of the records, under mu. A task that has been given
// room loses its ticket before it starts. If the daemon dies before that, the task is
// still the first in the next daemon's queue, and its room is still free.
type queue struct {
	*core
	admission *admission
	node      *nodeRecord
	table     *taskTable
	workers   *workers

	// tasks is sorted by ticket.
	tasks      []*task
	tickets    map[*task]uint64
	lastTicket uint64
	// isOpen is false until all the tasks of the first listing hold their resources.
	isOpen bool
}

// open lets the queue begin. The caller must hold mu, as for every method.
func (q *queue) open() {
	q.isOpen = true
	q.advance()
}

// admit returns what the new tasks of one launch must wait for, or nil if they can start now.
func (q *queue) admit(members []model.Accepted) (*model.Wait, error) {
	var requests []resources.List
	for _, member := range members {
		requests = append(requests, member.Request)
	}
	needs := resources.Sum(slices.Values(requests))
	if err := q.node.info.AdmitToQueue(nil, needs); err != nil {
		return nil, err
	}
	if err := q.checkGPUsExist(members); err != nil {
		return nil, err
	}
	if len(q.tasks) == 0 && q.checkRoom(needs, members[0].Published().Ports, "") == nil {
		return nil, nil
	}
	q.lastTicket++
	return &model.Wait{Ticket: q.lastTicket}, nil
}

// checkGPUsExist refuses tasks that could not have their devices even if all were free.
func (q *queue) checkGPUsExist(members []model.Accepted) error {
	return model.AssignGPUs(slices.Clone(members), q.config.GPUs, func() []string { return nil })
}

// update follows a change to any task, which may have joined or left the queue, or have made room.
func (q *queue) update(t *task) {
	waits := t.Queued() && !t.removed && !t.Ended() && !t.Superseded && !t.Notes.Kill.Wanted()
	_, listed := q.tickets[t]
	switch {
	case waits && !listed:
		// The room is given later, since the rest of its group may be about to join.
		ticket := t.Notes.Wait.Ticket
		q.tasks = slices.Insert(q.tasks, q.search(ticket+1), t)
		q.tickets[t] = ticket
		q.lastTicket = max(q.lastTicket, ticket)
		return
	case listed && !waits:
		q.remove(t)
	}
	q.advance()
}

// search returns the index of the first task with that ticket or a later one.
func (q *queue) search(ticket uint64) int {
	i, _ := slices.BinarySearchFunc(q.tasks, ticket, func(t *task, ticket uint64) int { return cmp.Compare(q.tickets[t], ticket) })
	return i
}

// entry returns the task or the group that has a ticket.
func (q *queue) entry(ticket uint64) []*task {
	return slices.Clone(q.tasks[q.search(ticket):q.search(ticket+1)])
}

func (q *queue) remove(t *task) {
	first := q.search(q.tickets[t])
	i := first + slices.Index(q.tasks[first:], t)
	q.tasks = slices.Delete(q.tasks, i, i+1)
	delete(q.tickets, t)
}

// advance gives room to the first tasks, for as long as there is enough.
func (q *queue) advance() {
	for i := 0; q.isOpen && i < len(q.tasks); {
		entry := q.entry(q.tickets[q.tasks[i]])
		if _, never := q.node.info.Total.Lacks(needsOf(entry)); never {
			// The node has become smaller since. It may grow again, but the others are not to wait for that.
			i += len(entry)
			continue
		}
		if q.checkRoomFor(entry) != nil {
			return
		}
		var members []model.Accepted
		for _, t := range entry {
			members = append(members, t.Accepted)
		}
		if model.AssignGPUs(members, q.config.GPUs, q.admission.takenGPUs) != nil {
			return
		}
		for member, t := range entry {
			t.GivenGPUs = members[member].GPUs
			q.remove(t)
			t.Done.GivenRoom = true
			q.table.live.add(t)
			q.admission.ports.Add(t.networkOwner(), t.NeededPorts())
			q.workers.wake(t)
		}
	}
}

func needsOf(entry []*task) resources.List {
	var needs []resources.List
	for _, t := range entry {
		needs = append(needs, t.Needs())
	}
	return resources.Sum(slices.Values(needs))
}

func (q *queue) checkRoomFor(entry []*task) error {
	owner := entry[0].networkOwner()
	ports := entry[0].NeededPorts().Ports
	if q.admission.ports.Has(owner) { // A crash came when only some of its group had lost their tickets.
		ports = nil
	}
	return q.checkRoom(needsOf(entry), ports, owner)
}

func (q *queue) checkRoom(needs resources.List, ports []runtime.PortMapping, owner runtime.ID) error {
	if err := q.node.info.Admit(nil, needs, q.table.live.used()); err != nil {
		return err
	}
	return cmp.Or(q.admission.checkReserving(needs, owner), q.admission.checkPublishing(ports))
}

// describe says in a queued task's view what it waits for.
func (q *queue) describe(t *task, view *pb.Task) {
	ticket, listed := q.tickets[t]
	if !listed {
		return
	}
	ahead := q.search(ticket)
	view.Queue = &pb.QueuePlace{Position: uint32(ahead + 1)}
	entry := q.entry(ticket)
	total := q.node.info.Total
	free := total.Minus(q.table.live.used())
	message := "it waits for its turn"
	if short, lacks := free.Lacks(needsOf(entry)); lacks {
		view.Queue.Lacks = short.Name
		message = fmt.Sprintf("it waits for %.80s: it needs %.200s, and %.200s of %.200s is free",
			short.Name, short.Value(), free.Get(short.Name).Value(), total.Get(short.Name).Value())
	} else if err := q.checkRoomFor(entry); err != nil {
		view.Queue.Lacks = resources.Ports
		message = "it waits for a port, as there is " + status.Convert(err).Message()
	}
	view.Status.Message = fmt.Sprintf("number %d in the queue; %s", ahead+1, message)
}
