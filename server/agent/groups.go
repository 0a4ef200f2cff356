package agent

import (
	"cmp"
	"context"
	"slices"

	"tasklet/runtime"
	"tasklet/server/collector"
	"tasklet/server/model"
)

// group is the members of a model.Group that are on record. Agent.mu guards it.
type group struct {
	members []*task
	// failure is the first that a member had.
	failure string
}

func (g *group) live() bool {
	return slices.ContainsFunc(g.members, func(t *task) bool { return !t.Ended() })
}

// join needs a.mu.
func (a *Agent) join(t *task) {
	if t.Group == nil {
		return
	}
	if t.group = a.groups[t.Group.ID]; t.group == nil {
		t.group = &group{}
		a.groups[t.Group.ID] = t.group
	}
	t.group.members = append(t.group.members, t)
}

// leave needs a.mu.
func (a *Agent) leave(t *task) {
	if t.group == nil {
		return
	}
	if t.group.members = slices.DeleteFunc(t.group.members, func(other *task) bool { return other == t }); len(t.group.members) == 0 {
		delete(a.groups, t.Group.ID)
	}
}

// tellGroup lets the others act on a member's end. It needs a.mu.
func (a *Agent) tellGroup(t *task) {
	if t.group == nil {
		return
	}
	t.group.failure = cmp.Or(t.group.failure, t.GroupFailure())
	for _, member := range t.group.members {
		if t.group.failure != "" && member.interrupt != nil && !member.Ended() {
			member.interrupt()
		}
		a.wake(member)
	}
}

// situate tells the model what other records mean for a task. It needs a.mu.
func (a *Agent) situate(t *task) {
	if t.Around = (model.Surroundings{}); t.owner != a.cri {
		t.Around.Drain = a.nodeNotes.Drain
	}
	if t.group != nil {
		t.Around.GroupFailure, t.Around.GroupLive = t.group.failure, t.group.live()
	}
}

// launchedWith lists the tasks of t's launch, in its order. It needs a.mu.
func (a *Agent) launchedWith(t *task) []*task {
	if t.group == nil {
		return []*task{t}
	}
	return slices.SortedFunc(slices.Values(t.group.members), func(a, b *task) int {
		return slices.Index(t.Group.Members, a.Unit) - slices.Index(t.Group.Members, b.Unit)
	})
}

// discardUnadmitted removes what a crash left of a group while its records were
// being written, or removed here. It needs a.mu, held since the group's tasks were adopted.
func (a *Agent) discardUnadmitted(g *group) {
	begun := slices.ContainsFunc(g.members, func(t *task) bool { return t.Begun() })
	if begun || !slices.ContainsFunc(g.members[0].Group.Members, func(id runtime.ID) bool { return a.units[id] == nil }) {
		return
	}
	for _, t := range slices.Clone(g.members) {
		a.drop(t)
		a.discard(t.Unit)
	}
}

// releaseGroup removes what the members shared, once the last has ended.
func (a *Agent) releaseGroup(ctx context.Context, t *task) error {
	a.mu.Lock()
	over := t.group != nil && !t.group.live()
	a.mu.Unlock()
	if !over {
		return nil
	}
	collector.Touch(t.GroupDir())
	return a.rt.Destroy(ctx, t.Group.ID)
}
