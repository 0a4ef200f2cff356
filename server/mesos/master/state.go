package master

import (
	"cmp"
	"encoding/json"
	"maps"
	"net"
	"slices"
	"strconv"

	pb "tasklet/api/tasklet/v1"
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
}

// FrameworkState has the tasks whose ends are not yet acknowledged.
type FrameworkState struct {
	ID               string      `json:"id"`
	Name             string      `json:"name"`
	User             string      `json:"user"`
	Principal        string      `json:"principal,omitempty"`
	Hostname         string      `json:"hostname"`
	WebUIURL         string      `json:"webui_url"`
	Roles            []string    `json:"roles"`
	Capabilities     []string    `json:"capabilities"`
	FailoverTimeout  float64     `json:"failover_timeout"`
	Checkpoint       bool        `json:"checkpoint"`
	Active           bool        `json:"active"`
	Connected        bool        `json:"connected"`
	Recovered        bool        `json:"recovered"`
	Used             Amounts     `json:"used_resources"`
	Offered          Amounts     `json:"offered_resources"`
	Tasks            []TaskState `json:"tasks"`
	UnreachableTasks []TaskState `json:"unreachable_tasks"`
	CompletedTasks   []TaskState `json:"completed_tasks"`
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
	for _, r := range list {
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

// State has the frameworks of one principal or, with none, of all.
func (m *Master) State(principal string) State {
	m.mu.Lock()
	defer m.mu.Unlock()
	address, started := m.config.Address, float64(m.started.UnixMicro())/1e6
	pid := "master@" + net.JoinHostPort(address.GetIp(), strconv.Itoa(int(address.GetPort())))
	state := State{
		Version: MesosVersion, ID: m.id, PID: pid, Leader: pid, Hostname: address.GetHostname(), StartTime: started, ElectedTime: started,
		Agents: []AgentState{}, Frameworks: []FrameworkState{}, CompletedFrameworks: []FrameworkState{},
	}
	for _, n := range m.nodes {
		active := n.session != nil && n.info.GetDrain() == nil
		switch {
		case !n.unreachable.IsZero():
			state.UnreachableAgents++
			continue
		case n.info == nil:
			continue
		case active:
			state.ActivatedAgents++
		default:
			state.DeactivatedAgents++
		}
		state.Agents = append(state.Agents, AgentState{
			ID: n.info.GetId(), PID: "slave(1)@" + n.address.String(), Hostname: n.info.GetHostname(), Port: n.address.Port, Version: MesosVersion,
			Active: active, Attributes: attributes(n.info.GetAttributes()),
			Resources: amounts(n.total), Used: amounts(n.used), Offered: amounts(sumOf(maps.Keys(n.offers))),
		})
	}
	for _, id := range slices.Sorted(maps.Keys(m.frameworks)) {
		if f := m.frameworks[id]; principal == "" || principal == f.Info.GetPrincipal() {
			state.Frameworks = append(state.Frameworks, f.state())
		}
	}
	return state
}

func (f *framework) state() FrameworkState {
	state := FrameworkState{
		ID: f.ID(), Name: f.Info.GetName(), User: f.Info.GetUser(), Principal: f.Info.GetPrincipal(), Hostname: f.Info.GetHostname(),
		WebUIURL: f.Info.GetWebuiUrl(), Roles: append([]string{}, f.Roles()...), FailoverTimeout: f.FailoverTimeout().Seconds(), Checkpoint: f.Info.GetCheckpoint(),
		Active: f.stream != nil, Connected: f.stream != nil, Recovered: f.recovered,
		Capabilities: []string{}, Tasks: []TaskState{}, UnreachableTasks: []TaskState{}, CompletedTasks: []TaskState{},
	}
	for _, capability := range f.Info.GetCapabilities() {
		state.Capabilities = append(state.Capabilities, capability.GetType().String())
	}
	var used []resources.List
	var offers []*offer
	for n, l := range f.links {
		if l.lostSince.IsZero() {
			used = slices.AppendSeq(used, maps.Values(l.holdings()))
		}
		offers = append(offers, slices.DeleteFunc(slices.Collect(maps.Keys(n.offers)), func(o *offer) bool { return o.link != l })...)
		for _, t := range l.tasks {
			view := TaskState{ID: t.id, Name: t.name, FrameworkID: l.id, AgentID: t.agent, Role: t.role, State: l.stateOf(t).String(), Resources: amounts(t.request)}
			for _, key := range slices.Sorted(maps.Keys(t.labels)) {
				view.Labels = append(view.Labels, Label{key, t.labels[key]})
			}
			if l.stateOf(t) == pb.TaskState_TASK_UNREACHABLE {
				state.UnreachableTasks = append(state.UnreachableTasks, view)
			} else {
				state.Tasks = append(state.Tasks, view)
			}
		}
	}
	state.Used, state.Offered = amounts(resources.Sum(slices.Values(used))), amounts(sumOf(slices.Values(offers)))
	for _, tasks := range [][]TaskState{state.Tasks, state.UnreachableTasks} {
		slices.SortFunc(tasks, func(a, b TaskState) int { return cmp.Compare(a.ID, b.ID) })
	}
	return state
}
