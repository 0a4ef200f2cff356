package checker

import (
	"fmt"
	"maps"
	"math"
	"slices"

	pb "tasklet/api/tasklet/v1"
)

// Claim is a kind of promise.
type Claim string

// The claims.
const (
	TrueEnd  Claim = "one true end"
	RunsOnce Claim = "runs once"
	InOrder  Claim = "updates in order"
	InBounds Claim = "use within the total"
	OnTime   Claim = "deadlines hold"
	Exact    Claim = "input arrives once"
	NoLeak   Claim = "no leak"
	// KeepsName is what MESOS-8519 broke: a job lost its name with the agent, which had its only handle.
	KeepsName Claim = "a job keeps its name"
)

// Violation is a claim that the history breaks.
type Violation struct {
	Claim Claim
	Task  string
	Text  string
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s %s", v.Claim, v.Task, v.Text) }

// Node is what the checker is told of the node.
type Node struct {
	Slots int
	// KeepsStatus is true from Linux 6.15, where a status outlives both daemon and keeper.
	KeepsStatus bool
	// DropsOOMCount is true for systemd on cgroup v1, where a container's count goes with its scope.
	DropsOOMCount bool
	// Windows is true for job objects. There a kill gives an exit code, and a record lasts only while some process holds it.
	Windows bool
}

// Report is the verdict, with how much it rests on.
type Report struct {
	Violations              []Violation
	Tasks, Containers, Pods int
	Streams                 int
	// Assigned counts the Tasks that a custom executor ran, and OnReserved those on reservations.
	Assigned, OnReserved int
	Refusals, Updates    int
	// Names counts the jobs whose handles were counted.
	Names  int
	Faults map[Fault]int
	// Excused counts the tasks whose own end a fault was allowed to hide, by how.
	Excused map[string]int
}

// never is the line of an event that did not happen.
const never = math.MaxInt

type span struct {
	fault    Fault
	from, to int
}

type judge struct {
	Node
	Report
	// spans has the faults that struck the whole node.
	spans []span
	// executorAsked has the line on which each custom executor was first named.
	executorAsked map[string]int
}

// task is the events of one task, container or pod.
type task struct {
	Plan
	name   string
	events []Event
}

func (t *task) all(kinds ...Kind) []Event {
	return slices.DeleteFunc(slices.Clone(t.events), func(e Event) bool { return !slices.Contains(kinds, e.Kind) })
}

// first is the line of the first event of any of the kinds.
func (t *task) first(kinds ...Kind) int {
	if events := t.all(kinds...); len(events) > 0 {
		return events[0].line
	}
	return never
}

// end is the first word of the task's end. Its line is never if there was none.
func (t *task) end() Event {
	for _, e := range t.all(Seen, Update) {
		if e.Status.Terminal() {
			return e
		}
	}
	return Event{Status: Status{Code: NoCode}, line: never}
}

// attempts is how often the task runs if it is left alone.
func (t *task) attempts() int { return 1 + t.Restarts }

// neverBegun is true if some attempt did not get as far as its first act.
func (t *task) neverBegun() bool { return len(t.all(Ran)) < t.attempts() }

func (t *task) wasRunning() bool {
	return slices.ContainsFunc(t.all(Seen, Update), func(e Event) bool { return e.Status.State == pb.TaskState_TASK_RUNNING })
}

func (t *task) struck(fault Fault) bool {
	return slices.ContainsFunc(t.all(Began), func(e Event) bool { return e.Fault == fault })
}

// during reports whether one of the faults was in force between two lines.
func (j *judge) during(from, to int, faults ...Fault) bool {
	return j.times(from, to, faults...) > 0
}

// times counts how often that was so.
func (j *judge) times(from, to int, faults ...Fault) (count int) {
	for _, s := range j.spans {
		if s.from <= to && s.to >= from && slices.Contains(faults, s.fault) {
			count++
		}
	}
	return count
}

func (j *judge) broke(claim Claim, name, format string, args ...any) {
	j.Violations = append(j.Violations, Violation{claim, name, fmt.Sprintf(format, args...)})
}

// Check judges a history that Read gave.
func Check(events []Event, node Node) Report {
	j := &judge{Node: node, executorAsked: map[string]int{}, Report: Report{Faults: map[Fault]int{}, Excused: map[string]int{}}}
	tasks := j.sort(events)
	for _, t := range tasks {
		if t.Executor {
			j.executorAsked[t.name] = t.first(Asked)
		}
		if t.Executor || t.Reservation {
			continue
		}
		j.count(t)
		j.checkOnce(t)
		if t.AssignedTo != "" {
			j.checkAssigned(t)
			j.checkUpdates(t)
		} else if !t.Pod {
			j.checkEnd(t)
			j.checkRestarts(t)
			j.checkDeadlines(t)
			j.checkOutput(t)
			j.checkUpdates(t)
			j.checkStreams(t)
			j.checkName(t)
		}
	}
	j.checkSlots(tasks, events)
	j.checkAddresses(tasks)
	j.checkCensus(events)
	return j.Report
}

// sort gives each task its events, and notes the faults.
func (j *judge) sort(events []Event) (tasks []*task) {
	byName, open := map[string]*task{}, map[Fault]int{}
	for _, e := range events {
		if e.Kind == Began {
			j.Faults[e.Fault]++
		}
		switch t := byName[e.Task]; {
		case e.Kind == Stuck:
			j.broke(TrueEnd, e.Task, "line %d: %s", e.line, e.Text)
		case e.Kind == Note:
		case t != nil:
			t.events = append(t.events, e)
		case e.Kind == Asked:
			byName[e.Task] = &task{e.Plan, e.Task, []Event{e}}
			tasks = append(tasks, byName[e.Task])
		case e.Task != "":
			j.broke(RunsOnce, e.Task, "was never asked for, yet line %d has it", e.line)
		case e.Kind == Began:
			open[e.Fault], j.spans = len(j.spans), append(j.spans, span{e.Fault, e.line, never})
		case e.Kind == Healed:
			j.spans[open[e.Fault]].to = e.line
		}
	}
	return tasks
}

func (j *judge) count(t *task) {
	switch {
	case t.first(Refused) != never:
		j.Refusals++
	case t.first(Accepted) == never:
	case t.Pod:
		j.Pods++
	case t.CRI:
		j.Containers++
	case t.AssignedTo != "":
		j.Tasks++
		j.Assigned++
	case t.OnReserved:
		j.Tasks++
		j.OnReserved++
	default:
		j.Tasks++
	}
}

func (j *judge) checkOnce(t *task) {
	if runs := len(t.all(Ran)); runs > t.attempts() {
		j.broke(RunsOnce, t.name, "ran %d times", runs)
	}
	if (t.Queued || t.OnReserved) && t.first(Refused) != never {
		j.broke(InBounds, t.name, "was refused for want of room, though it was to wait or had a reservation")
	}
	if t.first(Refused) != never && t.first(Ran, Seen, Update) != never {
		j.broke(RunsOnce, t.name, "was refused, yet line %d has it", t.first(Ran, Seen, Update))
	}
	incarnations := map[string]bool{}
	for _, e := range t.events {
		if e.Incarnation != "" {
			incarnations[e.Incarnation] = true
		}
	}
	if len(incarnations) > 1 {
		j.broke(RunsOnce, t.name, "was made as each of %v", slices.Sorted(maps.Keys(incarnations)))
	}
}

func (j *judge) checkCensus(events []Event) {
	all := (&task{events: events}).all(Census)
	if len(all) < 2 {
		j.broke(NoLeak, "", "the history lacks a census at its start or its end")
		return
	}
	for _, later := range all[1:] {
		for _, thing := range slices.Sorted(maps.Keys(later.Counts)) {
			if before, after := all[0].Counts[thing], later.Counts[thing]; after > before {
				j.broke(NoLeak, thing, "went from %d to %d by line %d", before, after, later.line)
			}
		}
	}
}
