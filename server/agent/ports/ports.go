// Package ports keeps the table of host ports that tasks and pods publish. It
// runs in taskletd and does no I/O.
//
// A published port passes through three states. It is held while its owner
// lives. When the owner has ended the port may be admitted again, but the
// owner's network still gets its traffic, so the next owner waits before it
// starts. Once that network has been removed, the port is free.
package ports

import (
	"slices"

	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// Table holds the published ports by the ID of the task or pod that owns the
// network. The zero value is empty and ready.
//
// It has no lock of its own. A port can also be reserved as a task's resource,
// and admission must check both kinds and take the port in one step, so the
// caller uses the lock under which it admits.
type Table struct {
	owners map[runtime.ID]*owner
}

type owner struct {
	model.Published
	ended bool
	// removed is closed when the owner's network is gone.
	removed chan struct{}
}

// Add has id hold the ports, without any check. It does nothing if id holds some already.
func (t *Table) Add(id runtime.ID, published model.Published) {
	if len(published.Ports) == 0 || t.Has(id) {
		return
	}
	if t.owners == nil {
		t.owners = map[runtime.ID]*owner{}
	}
	t.owners[id] = &owner{Published: published, removed: make(chan struct{})}
}

// Has reports whether id publishes any port.
func (t *Table) Has(id runtime.ID) bool { return t.owners[id] != nil }

// SetEnded says whether id has ended, so that its ports may be admitted again.
func (t *Table) SetEnded(id runtime.ID, ended bool) {
	if o := t.owners[id]; o != nil {
		o.ended = ended
	}
}

// Remove frees the ports of id, whose network is gone.
func (t *Table) Remove(id runtime.ID) {
	if o := t.owners[id]; o != nil {
		close(o.removed)
		delete(t.owners, id)
	}
}

// CheckPublishing refuses mappings that would get the traffic of a port that is held.
func (t *Table) CheckPublishing(wanted []runtime.PortMapping) error {
	for _, o := range t.owners {
		if o.ended {
			continue
		}
		if err := o.CheckPublishing(wanted); err != nil {
			return err
		}
	}
	return nil
}

// CheckReserving refuses a request for a port that any owner but self holds.
func (t *Table) CheckReserving(request resources.List, self runtime.ID) error {
	for id, o := range t.owners {
		if o.ended || id == self {
			continue
		}
		if err := o.CheckReserving(request); err != nil {
			return err
		}
	}
	return nil
}

// InUse returns the part of a node's total that is held.
func (t *Table) InUse(total resources.List) resources.List {
	var held []resources.List
	for _, o := range t.owners {
		if !o.ended {
			held = append(held, o.Resources())
		}
	}
	free := total.Minus(resources.Sum(slices.Values(held)))
	return total.Minus(free)
}

// PendingRemovals returns a channel for each ended owner whose network still
// has one of the ports that are wanted or requested. It is closed when that network is gone.
func (t *Table) PendingRemovals(wanted []runtime.PortMapping, request resources.List) []<-chan struct{} {
	var removals []<-chan struct{}
	for _, o := range t.owners {
		if o.ended && (o.CheckPublishing(wanted) != nil || o.CheckReserving(request) != nil) {
			removals = append(removals, o.removed)
		}
	}
	return removals
}
