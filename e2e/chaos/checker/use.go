package checker

import (
	"cmp"
	"slices"
)

// checkSlots trusts neither the node's count nor its states: a task certainly
// holds its slots from its first act until it ends, or anything may end it.
func (j *judge) checkSlots(tasks []*task, events []Event) {
	for _, e := range events {
		if e.Kind == Usage && e.Slots > j.Slots {
			j.broke(InBounds, "", "on line %d the node counts %d slots of %d", e.line, e.Slots, j.Slots)
			break
		}
	}
	type change struct{ line, slots int }
	var changes []change
	for _, t := range tasks {
		from, to := t.first(Ran), t.first(Ending, Kill, Signalled, Began)
		if from < to && (t.Reservation || t.end().Status.known() && !j.during(t.first(Asked), to, Drain)) {
			changes = append(changes, change{from, t.Slots}, change{to, -t.Slots})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.line, b.line) })
	held := 0
	for _, c := range changes {
		if held += c.slots; held > j.Slots {
			j.broke(InBounds, "", "on line %d tasks with %d slots of %d were running", c.line, held, j.Slots)
			break
		}
	}
}

// checkAddresses wants no two pods to have one address at once.
func (j *judge) checkAddresses(tasks []*task) {
	holders := map[string][]*task{}
	for _, t := range tasks {
		for _, e := range t.all(Gave) {
			for _, other := range holders[e.Text] {
				if max(e.line, other.first(Gave)) < min(t.first(Kill), other.first(Kill)) && !j.during(other.first(Asked), e.line, Reboot) {
					j.broke(InBounds, t.name, "has the address %s of %s", e.Text, other.name)
				}
			}
			holders[e.Text] = append(holders[e.Text], t)
		}
	}
}
