package master

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	masterv1 "tasklet/api/mesos/v1/master"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/redact"
	"tasklet/runtime/wait"
	"tasklet/server/mesos/translate"
	"tasklet/server/resources"
)

// OperatorState is State in the terms of the operator API.
func (m *Master) OperatorState(principal string) *masterv1.Response_GetState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.operatorState(principal)
}

func (m *Master) operatorState(principal string) *masterv1.Response_GetState {
	state := &masterv1.Response_GetState{
		GetTasks: &masterv1.Response_GetTasks{}, GetExecutors: &masterv1.Response_GetExecutors{},
		GetFrameworks: &masterv1.Response_GetFrameworks{}, GetAgents: &masterv1.Response_GetAgents{},
	}
	for _, n := range m.nodes {
		if n.isListed() {
			state.GetAgents.Agents = append(state.GetAgents.Agents, m.operatorAgent(n, principal))
		}
	}
	tasks := state.GetGetTasks()
	for _, f := range m.frameworksOf(principal) {
		state.GetFrameworks.Frameworks = append(state.GetFrameworks.Frameworks, f.operatorView())
		for l, t := range f.sortedTasks() {
			if l.stateOf(t) == pb.TaskState_TASK_UNREACHABLE {
				tasks.UnreachableTasks = append(tasks.UnreachableTasks, l.operatorTask(t))
			} else {
				tasks.Tasks = append(tasks.Tasks, l.operatorTask(t))
			}
		}
		for _, done := range f.completed {
			tasks.CompletedTasks = append(tasks.CompletedTasks, done.link.operatorTask(done.task))
		}
		for _, n := range m.nodes {
			for _, e := range f.links[n].liveExecutors() {
				state.GetExecutors.Executors = append(state.GetExecutors.Executors, &masterv1.Response_GetExecutors_Executor{
					AgentId: mesos.NewID(n.info.GetId()),
					ExecutorInfo: &mesos.ExecutorInfo{
						Type: mesos.ExecutorInfo_CUSTOM.Enum(), ExecutorId: mesos.NewID(e.id), FrameworkId: f.Info.GetId(), Name: &e.name, Resources: shown(e.request),
					},
				})
			}
		}
	}
	return state
}

func shown(list resources.List) []*mesos.Resource {
	return translate.Offered(list.NonEmpty(), "", true)
}

func (m *Master) operatorAgent(n *node, principal string) *masterv1.Agent {
	agent := &masterv1.Agent{
		AgentInfo: translate.AgentInfo(n.info), Active: new(n.isActive()), Version: new(MesosVersion), Pid: new(m.pidOf(n)),
		TotalResources:     shown(seenBy(principal, n.everything())),
		AllocatedResources: shown(seenBy(principal, n.everything().Minus(n.free))),
		OfferedResources:   shown(seenBy(principal, sumOf(maps.Keys(n.offers)))),
	}
	agent.AgentInfo.Port = new(int32(n.port))
	if drain := n.info.GetDrain(); drain != nil {
		state := masterv1.Agent_DrainInfo_DRAINED
		if drain.GetRemainingTasks() > 0 {
			state = masterv1.Agent_DrainInfo_DRAINING
		}
		agent.Deactivated = new(true)
		agent.DrainInfo = &masterv1.Agent_DrainInfo{State: &state, Config: &masterv1.Agent_DrainInfo_Config{MarkGone: new(drain.GetMarkGone())}}
		if grace := drain.GetMaxGracePeriod(); grace != nil {
			agent.DrainInfo.Config.MaxGracePeriod = &mesos.DurationInfo{Nanoseconds: new(grace.AsDuration().Nanoseconds())}
		}
	}
	return agent
}

// shownInfo has no password or query in its URL.
func (f *framework) shownInfo() *mesos.FrameworkInfo {
	info := proto.CloneOf(f.Info)
	if info.WebuiUrl != nil {
		info.WebuiUrl = new(redact.URL(info.GetWebuiUrl()))
	}
	return info
}

func (f *framework) operatorView() *masterv1.Framework {
	connected := f.stream != nil
	view := &masterv1.Framework{
		FrameworkInfo: f.shownInfo(), Active: &connected, Connected: &connected, Recovered: new(f.recovered),
		AllocatedResources: shown(f.used()), OfferedResources: shown(sumOf(slices.Values(f.offers()))),
	}
	for _, o := range f.offers() {
		view.Offers = append(view.Offers, o.message())
	}
	return view
}

func (l *link) operatorTask(t *task) *masterv1.Task {
	return &masterv1.Task{
		Name: new(t.name), TaskId: mesos.NewID(t.id), FrameworkId: mesos.NewID(l.id), ExecutorId: mesos.NewID(t.executor), AgentId: mesos.NewID(t.agent),
		State: translate.State(l.stateOf(t)), Resources: shown(t.request), Labels: translate.Labels(t.labels), Statuses: []*mesos.TaskStatus{l.shownStatus(t)},
	}
}

// shownStatus has the true state, and none of the data that is for the scheduler.
func (l *link) shownStatus(t *task) *mesos.TaskStatus {
	shown := l.statusOf(t, t.status)
	shown.State = translate.State(l.stateOf(t))
	shown.Data = nil
	return shown
}

// OperatorRoles is Roles in the terms of the operator API.
func (m *Master) OperatorRoles(principal string) *masterv1.Response_GetRoles {
	answer := &masterv1.Response_GetRoles{}
	for _, role := range m.Roles(principal) {
		view := &masterv1.Response_GetRoles_Role{Name: &role.Name, Weight: &role.Weight, Resources: shown(role.held)}
		for _, id := range role.Frameworks {
			view.Frameworks = append(view.Frameworks, mesos.NewID(id))
		}
		answer.Roles = append(answer.Roles, view)
	}
	return answer
}

// OperatorOperations lists those that have been made, and are not acknowledged.
func (m *Master) OperatorOperations(principal string) *masterv1.Response_GetOperations {
	m.mu.Lock()
	defer m.mu.Unlock()
	answer := &masterv1.Response_GetOperations{}
	for _, f := range m.frameworksOf(principal) {
		for n, l := range f.links {
			for id, o := range l.operations {
				if o.listed != nil && !o.acknowledged {
					answer.Operations = append(answer.Operations, &masterv1.Response_GetOperations_Operation{
						FrameworkId: f.Info.GetId(), AgentId: mesos.NewID(n.info.GetId()), Info: &mesos.Offer_Operation{Id: mesos.NewID(id)},
						LatestStatus: l.finished(o.listed), Uuid: &mesos.UUID{Value: o.listed.GetUuid()},
					})
				}
			}
		}
	}
	return answer
}

// Teardown ends a framework of a principal's, subscribed or not.
func (m *Master) Teardown(ctx context.Context, principal, id string) error {
	m.mu.Lock()
	f := m.frameworks[id]
	if f == nil || !f.isSeenBy(principal) {
		m.mu.Unlock()
		return fmt.Errorf("there is no framework %.255q of this principal", id)
	}
	m.remove(f, "an operator asked for that")
	m.allocate(m.nodes...)
	m.mu.Unlock()
	f.awaitTeardown(ctx)
	return nil
}

// Drain kills the tasks of a node, and keeps new ones from it.
func (m *Master) Drain(principal string, request *masterv1.Call_DrainAgent) error {
	drain := &pb.DrainNodeRequest{MarkGone: request.GetMarkGone(), MaxGracePeriod: request.GetMaxGracePeriod()}
	return m.administer(principal, request.GetAgentId().GetValue(), func(s *session) error {
		_, err := call(s, s.DrainNode, drain)
		return err
	})
}

// Reactivate ends a drain.
func (m *Master) Reactivate(principal, agent string) error {
	return m.administer(principal, agent, func(s *session) error {
		_, err := call(s, s.ReactivateNode, &pb.ReactivateNodeRequest{})
		return err
	})
}

// administer is for a call that touches the tasks of every principal, and so is only for one that is unlimited.
func (m *Master) administer(principal, agent string, do func(*session) error) error {
	if grant := m.config.Policy.Principal(principal); !grant.Unlimited {
		return grant.Deny("drain or reactivate an agent")
	}
	m.mu.Lock()
	n := m.nodeOf(agent)
	m.mu.Unlock()
	if n == nil {
		return fmt.Errorf("there is no agent %.255q", agent)
	}
	s := m.sessionOf(n)
	if s == nil {
		return errNodeAway
	}
	defer wait.Signal(n.poll)
	return do(s)
}

var errNodeAway = status.Error(codes.Unavailable, "the agent does not answer; try again")
