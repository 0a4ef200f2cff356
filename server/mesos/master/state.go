package master

import (
	"cmp"
	"encoding/json"
	"iter"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"tasklet/api/mesos/wire"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/redact"
	"tasklet/server/resources"
)

// State is the part of Mesos's /master/state that has a meaning here, under its names.
type State struct {
	Version             string           `json:"version"`
	ID                  string           `json:"id"`
	PID                 string           `json:"pid"`
	Leader              string           `json:"leader"`
	Hostname            string           `json:"hostname"`
	StartTime           float64          `json:"start_time"`
	ElectedTime         float64          `json:"elected_time"`
	ActivatedAgents     int              `json:"activated_slaves"`
	DeactivatedAgents   int              `json:"deactivated_slaves"`
	UnreachableAgents   int              `json:"unreachable_slaves"`
	Agents              []AgentState     `json:"slaves"`
	Frameworks          []FrameworkState `json:"frameworks"`
	CompletedFrameworks []FrameworkState `json:"completed_frameworks"`
}

// AgentState is a node that has been reached, and is not unreachable.
type AgentState struct {
	ID         string  `json:"id"`
	PID        string  `json:"pid"`
	Hostname   string  `json:"hostname"`
	Port       int     `json:"port"`
	Version    string  `json:"version"`
	Active     bool    `json:"active"`
	Attributes Amounts `json:"attributes"`
	Resources  Amounts `json:"resources"`
	Used       Amounts `json:"used_resources"`
	Offered    Amounts `json:"offered_resources"`
	// Reserved is by role. With Unreserved it is all of Resources, unless other principals have reservations.
	Reserved   map[string]Amounts `json:"reserved_resources"`
	Unreserved Amounts            `json:"unreserved_resources"`
}

// FrameworkHead is a framework without its tasks.
type FrameworkHead struct {
	ID              string   `json:"id"`
	Name            string   `json:"name"`
	User            string   `json:"user"`
	Principal       string   `json:"principal,omitempty"`
	Hostname        string   `json:"hostname"`
	WebUIURL        string   `json:"webui_url"`
	Roles           []string `json:"roles"`
	Capabilities    []string `json:"capabilities"`
	FailoverTimeout float64  `json:"failover_timeout"`
	Checkpoint      bool     `json:"checkpoint"`
	Active          bool     `json:"active"`
	Connected       bool     `json:"connected"`
	Recovered       bool     `json:"recovered"`
	Used            Amounts  `json:"used_resources"`
	Offered         Amounts  `json:"offered_resources"`
}

// FrameworkState has in Tasks those whose ends are not yet acknowledged, and in CompletedTasks the last few others.
type FrameworkState struct {
	FrameworkHead
	Executors        []ExecutorState `json:"executors"`
	Tasks            []TaskState     `json:"tasks"`
	UnreachableTasks []TaskState     `json:"unreachable_tasks"`
	CompletedTasks   []TaskState     `json:"completed_tasks"`
}

// TaskState has a true state, whatever the framework's capabilities.
type TaskState struct {
	ID          string  `json:"id"`
	Name        string  `json:"name"`
	FrameworkID string  `json:"framework_id"`
	AgentID     string  `json:"slave_id"`
	Role        string  `json:"role"`
	State       string  `json:"state"`
	Resources   Amounts `json:"resources"`
	Labels      []Label `json:"labels,omitempty"`
	// ExecutorID is empty unless the task has a custom executor.
	ExecutorID string `json:"executor_id"`
	// Statuses has only the last.
	Statuses []StatusState `json:"statuses"`
}

// StatusState is a task's status.
type StatusState struct {
	State     string          `json:"state"`
	Timestamp float64         `json:"timestamp"`
	Healthy   *bool           `json:"healthy,omitempty"`
	Container json.RawMessage `json:"container_status,omitempty"`
}

// ExecutorState has its ID under both of the keys that Mesos uses.
type ExecutorState struct {
	ID          string  `json:"id"`
	ExecutorID  string  `json:"executor_id"`
	Name        string  `json:"name"`
	FrameworkID string  `json:"framework_id"`
	AgentID     string  `json:"slave_id"`
	Role        string  `json:"role"`
	Resources   Amounts `json:"resources"`
}

// Label is a task's.
type Label struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Amounts has a number for each scalar, and a string for anything else.
type Amounts map[string]json.RawMessage

func amounts(list resources.List) Amounts {
	zero := json.RawMessage("0")
	all := Amounts{resources.CPUs: zero, resources.Mem: zero, resources.Disk: zero, resources.GPUs: zero}
	for _, r := range list.Plain() {
		if r.Kind == resources.Scalar {
			all[r.Name] = json.RawMessage(r.Value())
		} else if !r.Empty() {
			all[r.Name], _ = json.Marshal(r.Value())
		}
	}
	return all
}

func attributes(given []*pb.Attribute) Amounts {
	all := Amounts{}
	for _, a := range given {
		if scalar, ok := a.GetValue().(*pb.Attribute_Scalar); ok {
			all[a.GetName()], _ = json.Marshal(scalar.Scalar)
		} else {
			all[a.GetName()], _ = json.Marshal(resources.AttributeValue(a))
		}
	}
	return all
}

func seconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// State has the frameworks of one principal or, with none, of all.
func (m *Master) State(principal string) State {
	m.mu.Lock()
	defer m.mu.Unlock()
	address := m.config.Address
	pid := "master@" + net.JoinHostPort(address.GetIp(), strconv.Itoa(int(address.GetPort())))
	state := State{
		Version: MesosVersion, ID: m.id, PID: pid, Leader: pid, Hostname: address.GetHostname(), StartTime: seconds(m.started), ElectedTime: seconds(m.started),
		Agents: []AgentState{}, Frameworks: []FrameworkState{}, CompletedFrameworks: []FrameworkState{},
	}
	for _, n := range m.nodes {
		switch {
		case !n.unreachable.IsZero():
			state.UnreachableAgents++
		case n.isActive():
			state.ActivatedAgents++
		case n.isListed():
			state.DeactivatedAgents++
		}
		if n.isListed() {
			state.Agents = append(state.Agents, m.agentState(n, principal))
		}
	}
	for _, f := range m.frameworksOf(principal) {
		state.Frameworks = append(state.Frameworks, f.state())
	}
	return state
}

// frameworksOf lists those of one principal or, with none, all, in the order of their IDs.
func (m *Master) frameworksOf(principal string) (seen []*framework) {
	for _, id := range slices.Sorted(maps.Keys(m.frameworks)) {
		if f := m.frameworks[id]; f.isSeenBy(principal) {
			seen = append(seen, f)
		}
	}
	return seen
}

func (f *framework) isSeenBy(principal string) bool {
	return principal == "" || principal == f.Info.GetPrincipal()
}

// seenBy leaves out what other principals have reserved.
func seenBy(principal string, list resources.List) resources.List {
	return list.Where(func(r resources.Resource) bool {
		return principal == "" || !r.IsReserved() || r.Reservation().GetPrincipal() == principal
	})
}

// pidOf has the address at which the shim serves a node's own endpoints.
func (m *Master) pidOf(n *node) string {
	return "slave(1)@" + net.JoinHostPort(m.config.Address.GetIp(), strconv.Itoa(n.port))
}

func (m *Master) agentState(n *node, principal string) AgentState {
	byRole := map[string]resources.List{}
	for _, r := range seenBy(principal, n.reserved) {
		role := r.Reservation().GetRole()
		byRole[role] = append(byRole[role], r)
	}
	state := AgentState{
		ID: n.info.GetId(), PID: m.pidOf(n), Hostname: n.info.GetHostname(), Port: n.port, Version: MesosVersion,
		Active: n.isActive(), Attributes: attributes(n.info.GetAttributes()),
		Resources: amounts(n.total), Used: amounts(n.used), Offered: amounts(sumOf(maps.Keys(n.offers))),
		Reserved: map[string]Amounts{}, Unreserved: amounts(n.everything().Unreserved()),
	}
	for role, reserved := range byRole {
		state.Reserved[role] = amounts(reserved)
	}
	return state
}

// used leaves out the nodes that are unreachable.
func (f *framework) used() resources.List {
	var used []resources.List
	for _, l := range f.links {
		if l.lostSince.IsZero() {
			used = slices.AppendSeq(used, maps.Values(l.allocated()))
		}
	}
	return resources.Add(used...)
}

func (f *framework) offers() (offers []*offer) {
	for n, l := range f.links {
		for o := range n.offers {
			if o.link == l {
				offers = append(offers, o)
			}
		}
	}
	return offers
}

// sortedTasks are in the order of their IDs.
func (l *link) sortedTasks() []*task {
	return slices.SortedFunc(maps.Values(l.tasks), func(a, b *task) int { return cmp.Compare(a.id, b.id) })
}

// sortedTasks gives the tasks of each node in turn.
func (f *framework) sortedTasks() iter.Seq2[*link, *task] {
	return func(yield func(*link, *task) bool) {
		for _, n := range f.master.nodes {
			for _, t := range f.links[n].sortedTasks() {
				if !yield(f.links[n], t) {
					return
				}
			}
		}
	}
}

func (f *framework) head() FrameworkHead {
	head := FrameworkHead{
		ID: f.ID(), Name: f.Info.GetName(), User: f.Info.GetUser(), Principal: f.Info.GetPrincipal(), Hostname: f.Info.GetHostname(),
		WebUIURL: redact.URL(f.Info.GetWebuiUrl()), Roles: append([]string{}, f.Roles()...), FailoverTimeout: f.FailoverTimeout().Seconds(), Checkpoint: f.Info.GetCheckpoint(),
		Active: f.stream != nil, Connected: f.stream != nil, Recovered: f.recovered, Capabilities: []string{},
		Used: amounts(f.used()), Offered: amounts(sumOf(slices.Values(f.offers()))),
	}
	for _, capability := range f.Info.GetCapabilities() {
		head.Capabilities = append(head.Capabilities, capability.GetType().String())
	}
	return head
}

func (f *framework) state() FrameworkState {
	state := FrameworkState{FrameworkHead: f.head(), Executors: []ExecutorState{}, Tasks: []TaskState{}, UnreachableTasks: []TaskState{}, CompletedTasks: []TaskState{}}
	for l, t := range f.sortedTasks() {
		if l.stateOf(t) == pb.TaskState_TASK_UNREACHABLE {
			state.UnreachableTasks = append(state.UnreachableTasks, l.taskState(t))
		} else {
			state.Tasks = append(state.Tasks, l.taskState(t))
		}
	}
	for _, tasks := range [][]TaskState{state.Tasks, state.UnreachableTasks} {
		slices.SortFunc(tasks, func(a, b TaskState) int { return cmp.Compare(a.ID, b.ID) })
	}
	for _, done := range f.completed {
		state.CompletedTasks = append(state.CompletedTasks, done.link.taskState(done.task))
	}
	for _, n := range f.master.nodes {
		for _, e := range f.links[n].liveExecutors() {
			state.Executors = append(state.Executors, f.links[n].executorState(e))
		}
	}
	return state
}

func (l *link) taskState(t *task) TaskState {
	status := l.shownStatus(t)
	last := StatusState{State: status.GetState().String(), Timestamp: status.GetTimestamp(), Healthy: status.Healthy}
	if container := status.GetContainerStatus(); container != nil {
		last.Container, _ = wire.JSON.Marshal(container)
	}
	view := TaskState{
		ID: t.id, Name: t.name, FrameworkID: l.id, AgentID: t.agent, Role: t.role, State: last.State,
		Resources: amounts(t.request), Statuses: []StatusState{last},
	}
	if t.assigned {
		view.ExecutorID = t.executor
	}
	for _, key := range slices.Sorted(maps.Keys(t.labels)) {
		view.Labels = append(view.Labels, Label{key, t.labels[key]})
	}
	return view
}

func (l *link) executorState(e *executor) ExecutorState {
	return ExecutorState{ID: e.id, ExecutorID: e.id, Name: e.name, FrameworkID: l.id, AgentID: l.node.info.GetId(), Role: e.role, Resources: amounts(e.request)}
}
