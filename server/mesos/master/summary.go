package master

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// Summary is Mesos's /state-summary.
type Summary struct {
	Hostname   string             `json:"hostname"`
	Agents     []AgentSummary     `json:"slaves"`
	Frameworks []FrameworkSummary `json:"frameworks"`
}

// AgentSummary counts the tasks that the principal may see.
type AgentSummary struct {
	AgentState
	TaskCounts
	FrameworkIDs []string `json:"framework_ids"`
}

// FrameworkSummary has counts in place of tasks.
type FrameworkSummary struct {
	FrameworkHead
	TaskCounts
	AgentIDs []string `json:"slave_ids"`
}

// TaskCounts has how many tasks are in each state.
type TaskCounts struct {
	Staging     int `json:"TASK_STAGING"`
	Starting    int `json:"TASK_STARTING"`
	Running     int `json:"TASK_RUNNING"`
	Killing     int `json:"TASK_KILLING"`
	Finished    int `json:"TASK_FINISHED"`
	Killed      int `json:"TASK_KILLED"`
	Failed      int `json:"TASK_FAILED"`
	Lost        int `json:"TASK_LOST"`
	Error       int `json:"TASK_ERROR"`
	Unreachable int `json:"TASK_UNREACHABLE"`
}

func countsOf(byState map[string]int) TaskCounts {
	return TaskCounts{
		Staging: byState["TASK_STAGING"], Starting: byState["TASK_STARTING"], Running: byState["TASK_RUNNING"], Killing: byState["TASK_KILLING"],
		Finished: byState["TASK_FINISHED"], Killed: byState["TASK_KILLED"], Failed: byState["TASK_FAILED"], Error: byState["TASK_ERROR"],
		Lost: byState["TASK_LOST"] + byState["TASK_GONE"] + byState["TASK_DROPPED"], Unreachable: byState["TASK_UNREACHABLE"],
	}
}

// Summary counts the state's tasks.
func (s State) Summary() Summary {
	summary := Summary{Hostname: s.Hostname, Agents: []AgentSummary{}, Frameworks: []FrameworkSummary{}}
	ofAgent := map[string]map[string]int{}
	frameworksOn := map[string][]string{}
	for _, f := range s.Frameworks {
		byState := map[string]int{}
		agents := map[string]bool{}
		for _, t := range slices.Concat(f.Tasks, f.UnreachableTasks, f.CompletedTasks) {
			if ofAgent[t.AgentID] == nil {
				ofAgent[t.AgentID] = map[string]int{}
			}
			ofAgent[t.AgentID][t.State]++
			byState[t.State]++
			agents[t.AgentID] = true
		}
		for id := range agents {
			frameworksOn[id] = append(frameworksOn[id], f.ID)
		}
		summary.Frameworks = append(summary.Frameworks, FrameworkSummary{f.FrameworkHead, countsOf(byState), append([]string{}, slices.Sorted(maps.Keys(agents))...)})
	}
	for _, a := range s.Agents {
		summary.Agents = append(summary.Agents, AgentSummary{a, countsOf(ofAgent[a.ID]), append([]string{}, frameworksOn[a.ID]...)})
	}
	return summary
}

// RoleState is an entry of Mesos's /roles.
type RoleState struct {
	Name       string   `json:"name"`
	Weight     float64  `json:"weight"`
	Frameworks []string `json:"frameworks"`
	// Resources are those that its frameworks use, or have been offered.
	Resources Amounts `json:"resources"`
	held      resources.List
}

// Roles lists those of a principal's frameworks.
func (m *Master) Roles(principal string) []RoleState {
	m.mu.Lock()
	defer m.mu.Unlock()
	byName := map[string]RoleState{}
	for _, f := range m.frameworksOf(principal) {
		for _, name := range f.Roles() {
			role := byName[name]
			held := []resources.List{role.held}
			for _, l := range f.links {
				held = append(held, l.allocated()[name])
			}
			for _, o := range f.offers() {
				if o.role == name {
					held = append(held, o.resources)
				}
			}
			sum := resources.Add(held...)
			byName[name] = RoleState{Name: name, Weight: 1, Frameworks: append(role.Frameworks, f.ID()), Resources: amounts(sum), held: sum}
		}
	}
	return append([]RoleState{}, slices.SortedFunc(maps.Values(byName), func(a, b RoleState) int { return cmp.Compare(a.Name, b.Name) })...)
}

// Metrics is Mesos's /metrics/snapshot. It counts all agents, and a principal's frameworks with their tasks.
func (m *Master) Metrics(principal string) map[string]float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	metrics := map[string]float64{"master/elected": 1, "master/uptime_secs": time.Since(m.started).Seconds()}
	count := func(name string, holds bool) {
		metrics["master/"+name] += 0
		if holds {
			metrics["master/"+name]++
		}
	}
	var totals, used []resources.List
	for _, n := range m.nodes {
		count("slaves_active", n.isActive())
		count("slaves_inactive", n.isListed() && !n.isActive())
		count("slaves_connected", n.session != nil)
		count("slaves_disconnected", n.isListed() && n.session == nil)
		count("slaves_unreachable", !n.unreachable.IsZero())
		if n.isListed() {
			totals = append(totals, n.total)
			used = append(used, n.used)
		}
	}
	for _, name := range []string{resources.CPUs, resources.Mem, resources.Disk, resources.GPUs} {
		var all, inUse resources.Milli
		for i := range totals {
			all += totals[i].Get(name).Scalar
			inUse += used[i].Get(name).Scalar
		}
		metrics["master/"+name+"_total"] = all.Float()
		metrics["master/"+name+"_used"] = inUse.Float()
		metrics["master/"+name+"_percent"] = float64(inUse) / float64(max(all, 1))
	}

	// A state that is not terminal counts the tasks that are in it now, and any other all that have ended so.
	byState := map[pb.TaskState]int{}
	for _, f := range m.frameworksOf(principal) {
		count("frameworks_active", f.stream != nil)
		count("frameworks_connected", f.stream != nil)
		count("frameworks_inactive", f.stream == nil)
		count("frameworks_disconnected", f.stream == nil)
		metrics["master/outstanding_offers"] += float64(len(f.offers()))
		for l, t := range f.sortedTasks() {
			byState[l.stateOf(t)]++
		}
		for state, ended := range f.ends {
			byState[state] += ended
		}
	}
	for number, name := range pb.TaskState_name {
		if state := pb.TaskState(number); state != pb.TaskState_TASK_STATE_UNSPECIFIED && state != pb.TaskState_TASK_UNKNOWN {
			metrics["master/tasks_"+strings.ToLower(strings.TrimPrefix(name, "TASK_"))] = float64(byState[state])
		}
	}
	return metrics
}
