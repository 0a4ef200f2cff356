//go:build linux

package containers

import (
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestDescribeTakesAPod(t *testing.T) {
	n := newNode(t).start()
	p := n.runPod(onHost)
	labelled := func(config *cri.ContainerConfig) {
		config.Labels = map[string]string{"io.kubernetes.pod.name": "shop", "io.kubernetes.pod.namespace": "prod"}
	}
	p.run("exec sleep 3600", labelled)
	p.run("exit 3", labelled).awaitExit()
	for _, name := range []string{p.id[:10], "shop", "prod/shop"} {
		require.Regexp(t, `(?s)^The pod prod/shop \(\w+\) has 2 containers: 1 live, 1 ended.*exited with status 3`, succeeds(t, n.taskctl("describe", name)))
	}
}
