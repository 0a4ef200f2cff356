//go:build linux

package containers

import (
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestTaskctlTakesAPod(t *testing.T) {
	n := newNode(t).start()
	p := n.runPod(onHost)
	labelled := func(config *cri.ContainerConfig) {
		config.Labels = map[string]string{"io.kubernetes.pod.name": "shop", "io.kubernetes.pod.namespace": "prod"}
	}
	p.run("exec sleep 3600", labelled)
	p.run("echo bye; exit 3", labelled).awaitExit()
	for _, name := range []string{p.id[:10], "shop", "prod/shop"} {
		require.Regexp(t, `(?s)^The pod prod/shop \(\w+\) has 2 containers: 1 live, 1 ended.*exited with status 3`, succeeds(t, n.taskctl("describe", name)))
		require.Contains(t, succeeds(t, n.taskctl("logs", name)), "| bye\n")
		require.Regexp(t, `^ID .*\n(\w{64} +cri .*\n){2}$`, succeeds(t, n.taskctl("ps", "-a", "-f", "pod="+name)))
	}
	require.Contains(t, fails(t, n.taskctl("logs", "--previous", "shop")), "kubectl logs --previous")
}
