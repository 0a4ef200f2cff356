package agent_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (n node) rebootHost() {
	n.Kill()
	n.Host.Reboot()
	n.Start()
}

func (n node) podHistory() []string {
	files, err := filepath.Glob(filepath.Join(n.PodHistoryDir(), "*"))
	require.NoError(n.t, err)
	return files
}

func TestEarlierBootsPodsAreShownUntilTheyAreRemoved(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		req := containerRequest(pod, "done", "sleep 1s; exit 0", ownPIDs)
		req.Config.Envs = []*cri.KeyValue{{Key: "TOKEN", Value: []byte("secret")}}
		req.Config.Labels = map[string]string{"app": "web"}
		done := n.runContainer(req)
		running := n.runContainer(containerRequest(pod, "running", "sleep", ownPIDs))
		pass(time.Minute)
		before := n.containerIs(containerExited, done)

		n.rebootHost()
		lost := n.containerIs(containerExited, running)
		require.EqualValues(t, 255, lost.GetExitCode())
		require.Contains(t, lost.GetMessage(), "the node was restarted")
		pass(time.Minute)
		n.rebootHost()
		require.Equal(t, lost.String(), n.containerIs(containerExited, running).String())
		require.Equal(t, before.String(), n.containerIs(containerExited, done).String())
		require.Empty(t, n.podIs(podNotReady, pod).GetNetwork().GetIp())
		requireCode(t, codes.FailedPrecondition, n.startContainer(running))
		_, err := n.CRI.CreateContainer(n.Ctx, containerRequest(pod, "late", "sleep", ownPIDs))
		requireCode(t, codes.FailedPrecondition, err)
		require.Len(t, n.Host.Runs(), 2)

		successor := n.runPod("next", ownPIDs) // It has the same host port.
		n.done(n.stopPod(pod))
		_, err = n.CRI.RemoveContainer(n.Ctx, &cri.RemoveContainerRequest{ContainerId: done})
		n.done(err)
		n.Restart()
		_, err = n.CRI.ContainerStatus(n.Ctx, &cri.ContainerStatusRequest{ContainerId: done})
		requireCode(t, codes.NotFound, err)
		n.done(n.removePod(pod))
		n.done(n.removePod(successor))
		require.Empty(t, n.podHistory())
		n.rebootHost()
		require.Empty(t, n.pods())
	})
}

func TestALivePodNeedsNoHistory(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		id := n.runContainer(containerRequest(pod, "c", "sleep", ownPIDs))
		n.Kill()
		require.NoError(t, os.RemoveAll(n.PodHistoryDir()))
		n.Start()
		n.podIs(podReady, pod)
		n.containerIs(containerRunning, id)
		n.rebootHost()
		n.containerIs(containerExited, id)
	})
}

func TestDamagedPodHistoryIsLeftOut(t *testing.T) {
	onPod(t, ownPIDs, func(t *testing.T, n node, pod string) {
		n.runContainer(containerRequest(pod, "c", "sleep", ownPIDs))
		n.Kill()
		n.Host.Reboot()
		require.NoError(t, os.Truncate(filepath.Join(n.PodHistoryDir(), pod+".json"), 9))
		n.Start()
		require.Empty(t, n.pods())
		require.Empty(t, n.podHistory())
	})
}
