//go:build linux

package containers

import (
	"context"
	"testing"

	nri "github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// adjuster is a plugin that does what a container's label "wish" says. critest tests the order of events.
type adjuster struct {
	volume string
	synced chan []*nri.Container
}

func (a adjuster) Synchronize(_ context.Context, _ []*nri.PodSandbox, containers []*nri.Container) ([]*nri.ContainerUpdate, error) {
	a.synced <- containers
	return nil, nil
}

func (a adjuster) CreateContainer(_ context.Context, _ *nri.PodSandbox, c *nri.Container) (*nri.ContainerAdjustment, []*nri.ContainerUpdate, error) {
	adjustment := &nri.ContainerAdjustment{}
	switch c.GetLabels()["wish"] {
	case "adjust":
		adjustment.AddEnv("FROM", "plugin")
		adjustment.AddMount(&nri.Mount{Destination: "/added", Source: a.volume, Type: "bind", Options: []string{"rbind", "ro"}})
		adjustment.SetLinuxMemoryLimit(64 << 20)
		adjustment.SetLinuxCPUQuota(50_000)
	case "too much":
		adjustment.SetLinuxCPURealtimeRuntime(1000)
	}
	return adjustment, nil, nil
}

// UpdateContainer halves the CPU quota that the kubelet asks for.
func (adjuster) UpdateContainer(_ context.Context, _ *nri.PodSandbox, c *nri.Container, wanted *nri.LinuxResources) ([]*nri.ContainerUpdate, error) {
	update := &nri.ContainerUpdate{ContainerId: c.GetId()}
	update.SetLinuxCPUQuota(wanted.GetCpu().GetQuota().GetValue() / 2)
	return []*nri.ContainerUpdate{update}, nil
}

func TestNRIPluginsAdjustAndUpdateContainers(t *testing.T) {
	const socket = "/run/nri/test.sock"
	n := newNode(t, "--nri-socket", socket).start()
	write(t, n.Dir+"/volume/file", "mounted\n")
	connect := func() (stub.Stub, []*nri.Container) {
		plugin := adjuster{volume: n.Dir + "/volume", synced: make(chan []*nri.Container, 1)}
		client, err := stub.New(plugin, stub.WithSocketPath(socket), stub.WithPluginName("adjuster"), stub.WithPluginIdx("10"), stub.WithOnClose(func() {}))
		require.NoError(t, err)
		require.NoError(t, client.Start(t.Context()))
		t.Cleanup(client.Stop)
		return client, <-plugin.synced
	}
	wishing := func(wish string) edit {
		return func(c *cri.ContainerConfig) {
			c.Labels = map[string]string{"wish": wish}
			c.Linux.Resources.CpuPeriod = 100_000
		}
	}
	connect()
	p := n.runPod(onHost)
	c := p.create("exec sleep 9999", wishing("adjust"))
	_, err := n.CreateContainer(n.Ctx, p.request("true", wishing("too much")))
	require.ErrorContains(t, err, "no other resource")

	n.restart() // What the plugin has asked for is on record.
	c.begin()
	require.Equal(t, "plugin\nmounted\n67108864\n50000 100000\n", c.sh("echo $FROM; cat /added/file; "+readLimits))
	client, known := connect()
	require.Len(t, known, 1)
	require.EqualValues(t, c.pid(), known[0].GetPid())
	require.Contains(t, known[0].GetEnv(), "FROM=plugin")

	update := &nri.ContainerUpdate{ContainerId: c.id}
	update.SetLinuxMemoryLimit(96 << 20)
	failed, err := client.UpdateContainers([]*nri.ContainerUpdate{update})
	require.NoError(t, err)
	require.Empty(t, failed)
	_, err = n.UpdateContainerResources(n.Ctx, &cri.UpdateContainerResourcesRequest{ContainerId: c.id, Linux: &cri.LinuxContainerResources{CpuQuota: 80_000}})
	require.NoError(t, err)
	require.Equal(t, "100663296\n40000 100000\n", c.sh(readLimits))
}
