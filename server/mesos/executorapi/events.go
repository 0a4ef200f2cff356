package executorapi

import (
	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/v1/executor"
	"tasklet/server/agent"
	"tasklet/server/mesos/translate"
)

// subscribed is the first event of a stream.
func (h handler) subscribed(conn *connection) (*executor.Event, error) {
	body := &executor.Event_Subscribed{
		ExecutorInfo: &mesos.ExecutorInfo{}, AgentInfo: translate.AgentInfo(h.node.Node()), ContainerId: mesos.NewID(conn.executor.Incarnation()),
	}
	spec := h.node.Frameworks.Spec(conn.ref.GetFrameworkId())
	if framework, isShims := translate.StoredFramework(spec); isShims {
		body.FrameworkInfo = framework.Info
	} else {
		body.FrameworkInfo = &mesos.FrameworkInfo{Id: mesos.NewID(conn.ref.GetFrameworkId()), Name: new(spec.GetName()), User: new(spec.GetUser())}
	}
	return &executor.Event{Type: executor.Event_SUBSCRIBED.Enum(), Subscribed: body}, proto.Unmarshal(conn.executor.Info(), body.GetExecutorInfo())
}

func eventOf(event agent.ExecutorEvent) (*executor.Event, error) {
	switch {
	case event.Launch != nil:
		task := &mesos.TaskInfo{}
		return &executor.Event{Type: executor.Event_LAUNCH.Enum(), Launch: &executor.Event_Launch{Task: task}}, proto.Unmarshal(event.Launch, task)
	case event.Kill != nil:
		grace := event.Kill.GetKillPolicy().GetGracePeriod().AsDuration()
		return &executor.Event{Type: executor.Event_KILL.Enum(), Kill: &executor.Event_Kill{
			TaskId:     mesos.NewID(event.Kill.GetTask().GetTaskId()),
			KillPolicy: &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(grace.Nanoseconds())}},
		}}, nil
	case event.Acknowledged != nil:
		return &executor.Event{Type: executor.Event_ACKNOWLEDGED.Enum(), Acknowledged: &executor.Event_Acknowledged{
			TaskId: &mesos.ID{Value: &event.Acknowledged.TaskId}, Uuid: event.Acknowledged.GetUuid(),
		}}, nil
	case event.Message != nil:
		// An empty message is one too, and nil would leave a required field unset.
		return &executor.Event{Type: executor.Event_MESSAGE.Enum(), Message: &executor.Event_Message{Data: append([]byte{}, event.Message.GetData()...)}}, nil
	default:
		return &executor.Event{Type: executor.Event_SHUTDOWN.Enum()}, nil
	}
}
