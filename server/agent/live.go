package agent

import (
	"slices"

	"tasklet/server/resources"
)

// liveSet is the tasks that have not ended. What is in use is the sum of their
// requests. Nothing is ever subtracted, so nothing can be freed twice: a task
// that leaves only makes the sum be taken again.
type liveSet struct {
	tasks map[*task]bool
	// holders leaves out the queued tasks, so that a long queue does not slow each sum.
	holders map[*task]bool
	sum     resources.List
	summed  bool
}

func (l *liveSet) add(t *task) {
	l.tasks[t] = true
	if t.Queued() {
		return
	}
	l.holders[t] = true
	if l.summed {
		l.sum = resources.Sum(slices.Values([]resources.List{l.sum, t.holds()}))
	}
}

func (l *liveSet) remove(t *task) {
	delete(l.tasks, t)
	if l.holders[t] {
		delete(l.holders, t)
		l.summed = false
	}
}

// count counts each task once, though it may have an attempt that stops and one that waits.
func (l *liveSet) count() (count int) {
	for t := range l.tasks {
		if !t.Superseded {
			count++
		}
	}
	return count
}

// invalidate has the sum taken again, since what a task holds has changed.
func (l *liveSet) invalidate() { l.summed = false }

func (l *liveSet) used() resources.List {
	if !l.summed {
		l.summed = true
		l.sum = resources.Sum(func(yield func(resources.List) bool) {
			for t := range l.holders {
				if !yield(t.holds()) {
					return
				}
			}
		})
	}
	return l.sum
}
