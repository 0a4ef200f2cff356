package cri

import (
	"testing"

	"github.com/stretchr/testify/require"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/model"
	"tasklet/server/versioned"
)

func TestVersion1Opens(t *testing.T) {
	pod, err := versioned.Decode[podSpec]([]byte(`{"version":1,"data":{"config":"CgUKA3dlYhIBaA==","handler":"crun","created":"2026-01-02T03:04:05Z"}}`))
	require.NoError(t, err)
	require.Equal(t, []string{"web", "h", "crun"}, []string{pod.Config.Message.GetMetadata().GetName(), pod.Config.Message.GetHostname(), pod.Handler})
	notes, err := versioned.Decode[model.PodNotes]([]byte(`{"version":1,"data":{"state":"ready","addresses":["10.0.0.2"]}}`))
	require.NoError(t, err)
	require.Equal(t, model.PodNotes{State: model.PodReady, Addresses: []string{"10.0.0.2"}}, notes)

	task := model.TaskOf(runtime.Unit{Definition: runtime.Definition{
		Spec: []byte(`{"version":1,"data":{"framework":"cri","at":"2026-01-02T03:04:05Z","sandbox":"","role":"","pod":"p","spec":"CgFjUgA=",
			"origin":{"version":1,"data":{"config":"CgMKAWMaAnNoOgQKAi9h","handler":"crun","namespaces":"CAI=","log":"/l/0.log",
			"image":{"id":"sha256:1","name":"n","digest":"d"},"volumes":{"0":{"id":"sha256:2","name":"n","digest":"d"}}}}}}`),
		Notes: []byte(`{"version":1,"data":{"held":true,"origin":
			"{\"version\":1,\"data\":{\"prepared\":{\"uid\":1,\"gid\":2,\"groups\":[2],\"stopSignal\":\"SIGTERM\"},\"resources\":\"IICAQA==\"}}"}}`),
	}})
	require.Empty(t, task.Damage)
	require.True(t, task.Notes.AwaitingStart)
	launch, err := Launch(task)
	require.NoError(t, err)
	require.Equal(t, []string{"sh"}, launch.Argv)
	require.EqualValues(t, 1<<20, *launch.Limits.Cgroup.Memory.Limit)
	require.Equal(t, &runtime.Container{
		Image: "sha256:1", Handler: "crun", Pod: "p", Namespaces: runtime.Namespaces{HostNetwork: true}, PIDsOf: "d6930e82050afedfdab27ff9",
		Mounts:   []runtime.Mount{{Target: "/a", Image: "sha256:2", Create: true}},
		Security: runtime.Security{AppArmor: runtime.Profile{Kind: runtime.DefaultIfAny}},
		OOMScore: new(0), MainOnly: true, KeepImageGroup: true,
	}, launch.Container)
	require.Equal(t, &runtime.Console{Log: "/l/0.log"}, launch.Console)
}

func TestEveryStopSignalComesBack(t *testing.T) {
	for number := range pb.Signal_name {
		var spec containerSpec
		spec.Config.Message = &pb.ContainerConfig{StopSignal: pb.Signal(number)}
		require.EqualValues(t, number, criSignal(spec.launch("", "", containerNotes{}).Container.StopSignal))
	}
}
