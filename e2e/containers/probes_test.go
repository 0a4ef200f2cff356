//go:build linux

package containers

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/podbed"
	"tasklet/e2e/testbed"
)

// How a process gets there depends on the OCI runtime and on the limits, so both roomy and tight ones are tried.
func TestAnExecIsInAllTheCgroupsOfItsContainer(t *testing.T) {
	n := newNode(t).start()
	p := n.runPod(onHost)
	const openDevice = "mknod /dev/mine c 60 11; (: >/dev/mine) 2>&1 || :"
	for _, quota := range []int64{0, 20_000} {
		c := p.run("exec sleep 9999", func(c *cri.ContainerConfig) {
			c.Linux.Resources.CpuQuota = quota
			c.Linux.Resources.CpuPeriod = 100_000
		})
		require.Equal(t, c.sh("cat /proc/1/cgroup"), c.sh("cat /proc/self/cgroup"))
		require.Contains(t, read(t, fmt.Sprintf("/proc/%d/cgroup", c.pid())), c.id)
		require.Contains(t, c.sh(openDevice), "not permitted")
		require.Equal(t, "0000000 000000\n", c.sh("head -c 2 /dev/zero | od | head -n 1"))
	}
}

// One helper serves many probes. It must not take what an earlier probe has left for part of a later one.
func TestAProbeThatTimesOutSparesWhatAnEarlierOneLeft(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run("exec sleep 9999")
	c.sh("setsid sleep 7777 >/dev/null 2>&1 &")
	_, err := n.ExecSync(n.Ctx, &cri.ExecSyncRequest{ContainerId: c.id, Cmd: []string{"sleep", "8888"}, Timeout: 1})
	require.Error(t, err)
	testbed.Eventually(t, "the late probe is dead", func() bool { return !strings.Contains(c.sh("ps"), "sleep 8888") })
	require.Contains(t, c.sh("ps"), "sleep 7777")
}

func TestProbesDoNotMixTheirOutputsOrCodes(t *testing.T) {
	n := newNode(t).start()
	c := n.runPod(onHost).run("exec sleep 9999")
	for i := range 20 {
		script := fmt.Sprintf("echo out%[1]d; echo err%[1]d >&2; exit %[1]d", i)
		result, err := n.ExecSync(n.Ctx, &cri.ExecSyncRequest{ContainerId: c.id, Cmd: []string{"sh", "-c", script}})
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("out%[1]d\n err%[1]d\n %[1]d", i), fmt.Sprintf("%s %s %d", result.GetStdout(), result.GetStderr(), result.GetExitCode()))
	}
}

// crun reads the mount table at each exec, so every pod's mounts would add to the cost of every probe.
func TestRegularProbesRunCrunWithoutThePodsMounts(t *testing.T) {
	if filepath.Base(podbed.OCIRuntime()) != "crun" {
		t.Skip("is about crun")
	}
	dir := t.TempDir()
	wrapper := fmt.Sprintf("#!/bin/sh\ncat /proc/self/mounts >%s/mounts\nexec %s \"$@\"\n", dir, podbed.OCIRuntime())
	require.NoError(t, os.WriteFile(dir+"/crun", []byte(wrapper), 0o755))
	n := newNode(t, "--oci-runtime", dir+"/crun")
	n.RunOnTmpfs()
	n.start()
	podsMount := n.RunDir + "/"
	probeUntilSpared := func(c container) {
		testbed.Eventually(t, "a probe without the pods' mounts", func() bool {
			require.Equal(t, "hello\n", c.sh("cat /var/www/index.html"))
			return !strings.Contains(read(t, dir+"/mounts"), podsMount)
		})
		require.Contains(t, read(t, dir+"/mounts"), " /sys/fs/cgroup")
		require.Contains(t, read(t, "/proc/self/mounts"), c.id+"/rootfs", "the host has lost a mount")
	}

	first := n.runPod(onHost).run("exec sleep 9999")
	require.Contains(t, read(t, dir+"/mounts"), podsMount)
	probeUntilSpared(first)
	// The helper's namespace is older than this pod.
	probeUntilSpared(n.runPod(onHost).run("exec sleep 9999"))
}
