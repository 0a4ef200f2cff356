package cri

import (
	"testing"

	"github.com/stretchr/testify/require"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/versioned"
)

func TestTheKubeletCanParseEachVersion(t *testing.T) {
	for given, shown := range map[string]string{
		"v1.2.3": "v1.2.3", "1.2.3-4-gabc-dirty": "1.2.3-4-gabc-dirty",
		"8319a98-dirty": "0.0.0+8319a98-dirty", "1234567": "0.0.0+1234567", "dev": "0.0.0+dev", "my build": "0.0.0+my-build", "": "0.0.0+unknown",
	} {
		require.Equal(t, shown, semantic(given))
	}
}

// The kubelet panics on a network without a default interface.
func TestAPodsNetworkHasADefaultInterface(t *testing.T) {
	with := func(names ...string) *pb.NetworkUsage {
		var r podReading
		for _, name := range names {
			r.Interfaces = append(r.Interfaces, runtime.Interface{Name: name})
		}
		return r.network()
	}
	require.Nil(t, with())
	require.Equal(t, "net1", with("net1").GetDefaultInterface().GetName())
	require.Equal(t, "eth0", with("tunl0", "eth0").GetDefaultInterface().GetName())
	require.Len(t, with("tunl0", "eth0").GetInterfaces(), 1)
}

func TestSwapIsReportedHoweverItIsGranted(t *testing.T) {
	for name, c := range map[string]struct {
		withSwap  int64
		unified   string
		available *pb.UInt64Value
		total     uint64
	}{
		"none":              {withSwap: 100, available: number(0), total: 100},
		"with memory":       {withSwap: 150, available: number(40), total: 150},
		"without limit":     {withSwap: -1},
		"unified":           {unified: "50", available: number(40), total: 150},
		"unified, no limit": {unified: "max"},
	} {
		resources := &pb.LinuxContainerResources{MemoryLimitInBytes: 100, MemorySwapLimitInBytes: c.withSwap}
		if c.unified != "" {
			resources.Unified = map[string]string{swapFile: c.unified}
			require.Nil(t, limits(resources).Cgroup.Memory.Swap, name)
		}
		r := reading{container: &container{containerSpec: &containerSpec{}}, Stats: runtime.Stats{SwapBytes: 10}, resources: resources}
		require.Equal(t, c.available, r.stats(runtime.Volume{}).GetSwap().GetSwapAvailableBytes(), name)
		require.Equal(t, c.total, memoryAndSwapLimit(resources), name)
	}
}

func TestVersion1OfHistoryOpens(t *testing.T) {
	file, err := versioned.Decode[historyFile]([]byte(`{"version":1,"data":{"container":{"pod":"p",
		"spec":{"config":"CgMKAWM=","namespaces":"","log":"/l/0.log","image":{"id":"sha256:1","name":"n","digest":"d"}},"notes":{},
		"createdAt":"2026-01-02T03:04:05Z","startedAt":"2026-01-02T03:04:06Z","outcome":{"finishedAt":"2026-01-02T03:04:07Z","exit":{"code":3}}}}}`))
	require.NoError(t, err)
	s := &Service{containers: map[runtime.ID]*container{}}
	s.pods = map[runtime.ID]*pod{"p": {earlierBoot: true, containers: map[runtime.ID]*container{}}}
	s.restoreContainer("c", file.Container)
	status := s.containers["c"].status()
	require.Equal(t, "/l/0.log", status.GetLogPath())
	require.EqualValues(t, 3, status.GetExitCode())
	require.EqualValues(t, 1e9, status.GetFinishedAt()-status.GetStartedAt())
}

func TestHistoryHasNoCommandOrEnvironment(t *testing.T) {
	c := &container{pod: &pod{}, containerSpec: &containerSpec{}}
	c.Config.Message = &pb.ContainerConfig{Command: []string{"a"}, Args: []string{"b"}, Envs: []*pb.KeyValue{{Key: "TOKEN"}}}
	s := &Service{containers: map[runtime.ID]*container{"c": c}}
	file, _ := s.historyOf("c")
	require.Empty(t, file.Container.Spec.Config.Message.String())
	require.NotEmpty(t, c.Config.Message.GetEnvs())
}
