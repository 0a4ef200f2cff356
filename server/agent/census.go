package agent

import (
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
)

func (f *framework) census() Census {
	c := Census{States: map[pb.TaskState]int{}}
	for t := range f.tasks {
		if t.Superseded {
			continue
		}
		c.States[t.Status().GetState()]++
		if t.Damage != "" {
			c.Damaged++
		}
		if f.ID() == model.CRIFramework { // It is sent no updates.
			continue
		}
		for step, waits := t.Head(f.Framework); waits; step, waits = t.StepAfter(step, f.Framework) {
			c.Unacknowledged++
		}
	}
	return c
}

// Census counts one framework's tasks that are on record.
type Census struct {
	States  map[pb.TaskState]int
	Damaged int
	// Unacknowledged counts updates, not tasks.
	Unacknowledged int
}

// census has an entry for each framework, by its ID.
func (fw *Frameworks) census() map[string]Census {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	all := map[string]Census{fw.cri.ID(): fw.cri.census()}
	for id, f := range fw.byID {
		all[id] = f.census()
	}
	return all
}
