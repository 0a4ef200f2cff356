//go:build linux

package containers

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// newCDINode has the made-up devices example.com/gpu=0 and 1, whose numbers are kept free of drivers.
func newCDINode(t *testing.T, flags ...string) *node {
	n := newNode(t, flags...)
	spec := fmt.Sprintf(`cdiVersion: 0.6.0
kind: example.com/gpu
containerEdits:
  hooks: [{hookName: poststop, path: /bin/sh, args: [sh, -c, "echo >>%s/poststop"]}]
devices:
`, n.Dir)
	for i := range uint32(2) {
		path := fmt.Sprintf("%s/gpu%d", n.Dir, i)
		require.NoError(t, unix.Mknod(path, unix.S_IFCHR|0o666, int(unix.Mkdev(60, i))))
		spec += fmt.Sprintf("- {name: '%[1]d', containerEdits: {env: [GPU%[1]d=yes], deviceNodes: [{path: /dev/gpu%[1]d, hostPath: %[2]s}]}}\n", i, path)
	}
	write(t, n.Dir+"/cdi/gpu.yaml", spec)
	n.Flags = append(n.Flags, "--cdi-spec-dir", n.Dir+"/cdi")
	return n.start()
}

// showGPUs prints those that it has, and of each whether the device rules let it get as far as the missing driver.
const showGPUs = `cd /dev; echo gpu*; for i in 0 1; do mknod try$i c 60 $i; (: <try$i) 2>&1 | grep -q permitted && echo denied || echo allowed; done`

func TestCDIDevicesOfAPod(t *testing.T) {
	n := newCDINode(t)
	p := n.runPod(onHost)
	named := func(name string) edit {
		return func(c *cri.ContainerConfig) { c.CDIDevices = []*cri.CDIDevice{{Name: name}} }
	}
	require.Equal(t, "gpu1 denied allowed yes", words(p.output(showGPUs+"; echo $GPU0 $GPU1", named("example.com/gpu=1"))))
	awaitFile(t, n.Dir+"/poststop")
	require.Equal(t, "gpu0 gpu1 allowed allowed", words(p.output(showGPUs, func(c *cri.ContainerConfig) {
		c.Annotations = map[string]string{"cdi.k8s.io/plugin_a": "example.com/gpu=0,example.com/gpu=1"}
	})))

	_, err := n.CreateContainer(n.Ctx, p.request("true", named("example.com/gpu=2")))
	require.ErrorContains(t, err, "no file in "+n.Dir+"/cdi describes")
	write(t, n.Dir+"/cdi/other.json", "{")
	_, err = n.CreateContainer(n.Ctx, p.request("true", named("other.example/gpu=0")))
	require.ErrorContains(t, err, "other.json")
	p.output("true", named("example.com/gpu=0"))
}

func TestEachGPUIsOneTasksAlone(t *testing.T) {
	n := newCDINode(t, "--gpu-devices", "example.com/gpu=0, example.com/gpu=1")
	launch := func(id string) []string {
		return []string{"run", "-d", "--id", id, "--image", n.busybox, "--grace", "0", "--resources", "gpus:1", "--shell", "echo $(" + showGPUs + "); exec sleep 9999"}
	}
	succeeds(t, n.taskctl(launch("a")...))
	n.awaitTaskOutput("a", "gpu0 allowed denied")
	n.restart()
	succeeds(t, n.taskctl(launch("b")...))
	n.awaitTaskOutput("b", "gpu1 denied allowed")
	require.Contains(t, fails(t, n.taskctl(launch("c")...)), "no room")
	require.Contains(t, fails(t, n.taskctl("update", "a", "--resources", "gpus:0")), "cannot be changed")

	succeeds(t, n.taskctl("kill", "--wait", "a"))
	require.Contains(t, fails(t, n.taskctl("run", "--resources", "gpus:1", "true")), "needs an image")
	succeeds(t, n.taskctl(launch("c")...))
	n.awaitTaskOutput("c", "gpu0 allowed denied")
}
