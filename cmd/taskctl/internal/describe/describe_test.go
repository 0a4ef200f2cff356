package describe

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
)

func TestATimelineIsInTheOrderOfTime(t *testing.T) {
	at := func(second int64, state pb.TaskState) *pb.Status {
		return &pb.Status{State: state, Time: &timestamppb.Timestamp{Seconds: second}}
	}
	task := &pb.Task{Status: &pb.Status{}, Timeline: []*pb.Status{at(1, pb.TaskState_TASK_STAGING), at(3, pb.TaskState_TASK_RUNNING), at(2, pb.TaskState_TASK_KILLING)}}
	var events []string
	for _, event := range Of(task, time.Now()).Timeline {
		events = append(events, event.What)
	}
	require.Equal(t, []string{"accepted", "asked to stop", "running"}, events)
}

func TestAPodIsGivenAdviceInKubernetesTerms(t *testing.T) {
	for _, ownLimit := range []bool{true, false} {
		status := &pb.Status{State: pb.TaskState_TASK_FAILED, OutOfMemory: &pb.OutOfMemory{OwnLimit: ownLimit}}
		task := &pb.Task{Pod: "abc", Status: status, StartTime: timestamppb.Now(), FinishTime: timestamppb.Now()}
		require.Contains(t, Of(task, time.Now()).Advice, "resources.limits.memory")
	}
}

func TestPublishedPortsAndVolumesAreShownAsTheirFlags(t *testing.T) {
	container := &pb.Container{
		PortMappings: []*pb.PortMapping{{HostPort: 8080, ContainerPort: 80}},
		Volumes:      []*pb.Volume{{HostPath: "/srv/www", ContainerPath: "/www", ReadOnly: true}},
	}
	rows := Of(&pb.Task{Status: &pb.Status{}, Spec: &pb.TaskSpec{Container: container}}, time.Now()).Rows()
	require.Subset(t, rows, [][]string{{"Published:", "8080:80"}, {"Volumes:", "/srv/www:/www:ro"}})
}
