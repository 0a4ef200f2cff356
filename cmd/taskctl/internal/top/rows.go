package top

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"tasklet/cmd/taskctl/internal/text"
)

// row is a task, or a pod or group with the sums of its members.
type row struct {
	// key stays with the row as it moves.
	key                           string
	name, framework, state, about string
	// branch comes before a member's name.
	branch    string
	tone      text.Tone
	cpu, mem  gauge
	processes uint64
	created   time.Time
	tasks     []*trackedTask
	isParent  bool
	members   []row
}

type order struct {
	name    string
	compare func(a, b row) int
}

var orders = []order{
	{"cpu", func(a, b row) int { return cmp.Compare(int(100*b.cpu.now()+0.5), int(100*a.cpu.now()+0.5)) }}, // as shown, so that idle rows keep still
	{"mem", func(a, b row) int { return cmp.Compare(b.mem.now(), a.mem.now()) }},
	{"id", func(a, b row) int { return cmp.Compare(a.name, b.name) }},
	{"age", func(a, b row) int { return b.created.Compare(a.created) }},
}

func taskRow(w *trackedTask) row {
	r := row{
		key: w.Incarnation, name: w.ID, framework: w.Framework, about: w.Runs(), tasks: []*trackedTask{w},
		state: strings.ToLower(strings.TrimPrefix(w.State, "TASK_")), tone: text.ToneOf(w.State),
		cpu: w.cpu, mem: w.mem, processes: w.last.GetProcesses(), created: w.CreatedAt,
	}
	if w.Pod != "" {
		r.name = path.Base(w.Name) // of namespace/pod/container
	}
	if w.Stage != "" {
		r.state = w.Stage + "..."
	} else if w.Healthy != nil && r.state == "running" {
		r.state = w.Health()
		r.tone = text.ToneOf(w.Health())
	}
	return r
}

func parentRow(key string, members []row) row {
	first := members[0].tasks[0]
	r := row{key: key, name: "group " + key[:min(len(key), 8)], framework: first.Framework, created: first.CreatedAt, isParent: true, members: members}
	noun := "task"
	if first.Pod != "" {
		r.name = "pod " + path.Dir(first.Name)
		noun = "container"
	}
	var cpus, mems []gauge
	for _, m := range members {
		cpus = append(cpus, m.cpu)
		mems = append(mems, m.mem)
		r.tasks = append(r.tasks, m.tasks...)
		r.processes += m.processes
		if m.created.Before(r.created) {
			r.created = m.created
		}
	}
	r.cpu = sum(cpus)
	r.mem = sum(mems)
	r.about = text.Count(len(members), noun)
	return r
}

func (r row) has(words []string) bool {
	all := r.name + " " + r.framework + " " + r.state + " " + r.about
	if !r.isParent {
		all += " " + r.tasks[0].ID + " " + r.tasks[0].Name + " " + text.Pairs(r.tasks[0].Labels, "=")
	}
	all = strings.ToLower(all)
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(all, word) })
}

// arrange puts members beneath their parents. A parent is shown whole if it or
// any member has the words of the filter.
func arrange(tasks map[string]*trackedTask, by order, reversed bool, filter string) (rows []row) {
	compare := func(a, b row) int {
		if reversed {
			a, b = b, a
		}
		return cmp.Or(by.compare(a, b), cmp.Compare(a.name, b.name), cmp.Compare(a.key, b.key))
	}
	var tops []row
	members := map[string][]row{}
	for _, w := range tasks {
		if parent := cmp.Or(w.Pod, w.Group); parent != "" {
			members[parent] = append(members[parent], taskRow(w))
		} else {
			tops = append(tops, taskRow(w))
		}
	}
	for key, list := range members {
		slices.SortFunc(list, compare)
		tops = append(tops, parentRow(key, list))
	}
	words := strings.Fields(strings.ToLower(filter))
	tops = slices.DeleteFunc(tops, func(r row) bool {
		return len(words) > 0 && !r.has(words) && !slices.ContainsFunc(r.members, func(m row) bool { return m.has(words) })
	})
	slices.SortFunc(tops, compare)
	for _, r := range tops {
		if r.isParent {
			r.key = "parent " + r.key // a group's ID may be a member's incarnation
		}
		rows = append(rows, r)
		for i, m := range r.members {
			m.branch = "├ "
			if i == len(r.members)-1 {
				m.branch = "└ "
			}
			rows = append(rows, m)
		}
	}
	return rows
}
