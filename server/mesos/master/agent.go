package master

import (
	"cmp"
	"path"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/mesos/translate"
)

// Agent is one node as one principal may see it, for the endpoints that a Mesos agent has.
type Agent struct {
	master    *Master
	node      *node
	session   *session
	principal string
}

// Agent finds a node by its place in the configuration.
func (m *Master) Agent(index int, principal string) (Agent, error) {
	s := m.sessionOf(m.nodes[index])
	if s == nil {
		return Agent{}, errNodeAway
	}
	return Agent{master: m, node: m.nodes[index], session: s, principal: principal}, nil
}

// AgentOwnState is the part of an agent's /state that has a meaning here.
type AgentOwnState struct {
	AgentState
	MasterHostname      string           `json:"master_hostname"`
	Frameworks          []AgentFramework `json:"frameworks"`
	CompletedFrameworks []AgentFramework `json:"completed_frameworks"`
}

// AgentFramework has an executor for each sandbox. So each member of a group has one, of its own ID.
type AgentFramework struct {
	FrameworkHead
	Executors          []AgentExecutor `json:"executors"`
	CompletedExecutors []AgentExecutor `json:"completed_executors"`
}

// AgentExecutor has in Directory the path under which /files has its sandbox.
type AgentExecutor struct {
	ExecutorState
	Container      string      `json:"container"`
	Directory      string      `json:"directory"`
	Tasks          []TaskState `json:"tasks"`
	QueuedTasks    []TaskState `json:"queued_tasks"`
	CompletedTasks []TaskState `json:"completed_tasks"`
}

// State has the principal's frameworks that have or had tasks on the node.
func (a Agent) State() AgentOwnState {
	m := a.master
	m.mu.Lock()
	defer m.mu.Unlock()
	state := AgentOwnState{
		AgentState: m.agentState(a.node, a.principal), MasterHostname: m.config.Address.GetHostname(),
		Frameworks: []AgentFramework{}, CompletedFrameworks: []AgentFramework{},
	}
	for _, f := range m.frameworksOf(a.principal) {
		if view := f.links[a.node].agentView(); len(view.Executors)+len(view.CompletedExecutors) > 0 {
			state.Frameworks = append(state.Frameworks, view)
		}
	}
	return state
}

func (l *link) agentView() AgentFramework {
	var all []*AgentExecutor
	add := func(state ExecutorState, incarnation string) *AgentExecutor {
		all = append(all, &AgentExecutor{
			ExecutorState: state, Container: incarnation, Directory: path.Join("/frameworks", l.id, "executors", state.ID, "runs", cmp.Or(incarnation, "latest")),
			Tasks: []TaskState{}, QueuedTasks: []TaskState{}, CompletedTasks: []TaskState{},
		})
		return all[len(all)-1]
	}
	custom := map[string]*AgentExecutor{}
	isLive := map[*AgentExecutor]bool{}
	for _, e := range l.liveExecutors() {
		custom[e.id] = add(l.executorState(e), e.incarnation)
		isLive[custom[e.id]] = true
	}
	executorOf := func(t *task) *AgentExecutor {
		own := &executor{id: t.id, name: t.name, role: t.role, request: t.request}
		if !t.assigned {
			return add(l.executorState(own), t.incarnation)
		} else if custom[t.executor] == nil {
			custom[t.executor] = add(l.executorState(&executor{id: t.executor, role: t.role}), "")
		}
		return custom[t.executor]
	}
	for _, t := range l.sortedTasks() {
		e := executorOf(t)
		e.Tasks = append(e.Tasks, l.taskState(t))
		isLive[e] = true
	}
	for _, done := range l.framework.completed {
		if done.link == l {
			e := executorOf(done.task)
			e.CompletedTasks = append(e.CompletedTasks, l.taskState(done.task))
		}
	}

	view := AgentFramework{FrameworkHead: l.framework.head(), Executors: []AgentExecutor{}, CompletedExecutors: []AgentExecutor{}}
	for _, e := range all {
		if isLive[e] {
			view.Executors = append(view.Executors, *e)
		} else {
			view.CompletedExecutors = append(view.CompletedExecutors, *e)
		}
	}
	return view
}

// sees takes the lock.
func (a Agent) sees(frameworkID string) bool {
	a.master.mu.Lock()
	defer a.master.mu.Unlock()
	f := a.master.frameworks[frameworkID]
	return f != nil && f.isSeenBy(a.principal) && !a.node.foreign[frameworkID]
}

// ReadFile reads a part of a file, or lists a folder, at /frameworks/ID/executors/ID/runs/RUN/PATH. RUN may be "latest".
func (a Agent) ReadFile(name string, offset, length uint64) (*pb.ReadSandboxResponse, error) {
	parts := strings.Split(path.Clean("/"+name), "/")[1:]
	if len(parts) < 6 || parts[0] != "frameworks" || parts[2] != "executors" || parts[4] != "runs" || !a.sees(parts[1]) {
		return nil, status.Errorf(codes.NotFound, "%.300q is in no sandbox of this principal's; begin with an executor's directory from /state", name)
	}
	request := &pb.ReadSandboxRequest{Task: &pb.TaskRef{FrameworkId: parts[1]}, Path: path.Join(parts[6:]...), Offset: offset, Length: length}
	if run := parts[5]; run != "latest" {
		request.Task.Incarnation = run
	}
	// The ID is that of a custom executor, or else of a task that stands for its own.
	request.Task.TaskId = translate.ExecutorTaskID(parts[3])
	if _, err := call(a.session, a.session.GetTask, &pb.GetTaskRequest{Task: request.GetTask()}); err != nil {
		request.Task.TaskId = parts[3]
	}
	return call(a.session, a.session.Mesos.ReadSandbox, request)
}

// Statistics is an entry of an agent's /monitor/statistics.
type Statistics struct {
	FrameworkID  string `json:"framework_id"`
	ExecutorID   string `json:"executor_id"`
	ExecutorName string `json:"executor_name"`
	Source       string `json:"source"`
	Usage        Usage  `json:"statistics"`
}

// Usage has all CPU time as the user's, since a node does not tell that from the system's. Tools add the two.
type Usage struct {
	Timestamp        float64 `json:"timestamp"`
	UserSeconds      float64 `json:"cpus_user_time_secs"`
	SystemSeconds    float64 `json:"cpus_system_time_secs"`
	ThrottledSeconds float64 `json:"cpus_throttled_time_secs"`
	CPUs             float64 `json:"cpus_limit"`
	WorkingSetBytes  uint64  `json:"mem_rss_bytes"`
	MemoryBytes      uint64  `json:"mem_total_bytes"`
	MemoryLimitBytes uint64  `json:"mem_limit_bytes"`
	DiskBytes        uint64  `json:"disk_used_bytes"`
	DiskLimitBytes   uint64  `json:"disk_limit_bytes"`
	Threads          uint64  `json:"threads"`
}

// Statistics measures the principal's running tasks and custom executors.
func (a Agent) Statistics() ([]Statistics, error) {
	listed, err := call(a.session, a.session.ListTaskStats, &pb.ListTaskStatsRequest{})
	if err != nil {
		return nil, err
	}
	all := []Statistics{}
	for _, entry := range listed.GetEntries() {
		if !a.sees(entry.GetTask().GetFrameworkId()) {
			continue
		}
		id, _ := translate.CustomExecutorID(entry.GetTask().GetTaskId())
		stats := entry.GetStats()
		all = append(all, Statistics{FrameworkID: entry.GetTask().GetFrameworkId(), ExecutorID: id, ExecutorName: id, Source: id, Usage: Usage{
			Timestamp: seconds(stats.GetTime().AsTime()), UserSeconds: stats.GetCpuTime().AsDuration().Seconds(),
			ThrottledSeconds: stats.GetCpuThrottledTime().AsDuration().Seconds(), CPUs: cmp.Or(stats.GetCpuLimit(), stats.GetCpuRequest()),
			WorkingSetBytes: stats.GetMemoryBytes(), MemoryBytes: stats.GetMemoryWithCacheBytes(), MemoryLimitBytes: stats.GetMemoryLimitBytes(),
			DiskBytes: stats.GetDiskBytes(), DiskLimitBytes: stats.GetDiskLimitBytes(), Threads: stats.GetProcesses(),
		}})
	}
	return all, nil
}
