//go:build linux

package containers

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
)

func needUnified(t *testing.T) {
	t.Helper()
	if !cgroup.Top().Unified {
		t.Skip("needs pure cgroup v2; run `make e2e-cri-vm`")
	}
}

// The kernel protects a cgroup's memory no further than that of the slice around it.
func TestMemoryProtectionReachesAContainer(t *testing.T) {
	needUnified(t)
	needSystemd(t)
	n := newNode(t).start()
	c := n.runPod(onHost).run("exec sleep 9999", limitMemory, func(c *cri.ContainerConfig) {
		c.Linux.Resources.Unified = map[string]string{"memory.min": "8388608", "memory.low": "16777216", "memory.swap.max": "4194304"}
	})
	own := cgroup.Top().Child(c.cgroup("memory")).Memory
	require.Equal(t, "4194304\n", read(t, own+"/memory.swap.max"))
	for dir := own; ; dir = filepath.Dir(dir) {
		require.Equal(t, "8388608\n16777216\n", read(t, dir+"/memory.min")+read(t, dir+"/memory.low"), dir)
		if filepath.Ext(dir) == ".slice" {
			break
		}
	}
}

// countBPFPrograms counts those that the kernel has loaded. Each container's device rules are one.
func countBPFPrograms(t *testing.T) (count int) {
	t.Helper()
	id, err := ebpf.ProgramGetNextID(0)
	for ; err == nil; id, err = ebpf.ProgramGetNextID(id) {
		count++
	}
	require.ErrorIs(t, err, os.ErrNotExist)
	return count
}

func TestContainersLeaveNoBPFProgramUnitOrMount(t *testing.T) {
	needUnified(t)
	needSystemd(t)
	const pods, containersEach = 10, 20
	n := newNode(t).start()
	programs := countBPFPrograms(t)
	var ids []string
	for range pods {
		p := n.runPod(onHost)
		ids = append(ids, p.id)
		for range containersEach {
			ids = append(ids, p.run("exec sleep 9999").id)
		}
		require.GreaterOrEqual(t, countBPFPrograms(t), containersEach)
		n.restart()
		n.removePod(p.id)
	}
	testbed.Eventually(t, "nothing names any of them", func() bool {
		left := succeeds(t, exec.Command("sh", "-ec", "systemctl list-units --all --full --plain; cat /proc/self/mountinfo; find /sys/fs/bpf"))
		return !slices.ContainsFunc(ids, func(id string) bool { return strings.Contains(left, id[:24]) })
	})
	testbed.Eventually(t, "their BPF programs are unloaded", func() bool { return countBPFPrograms(t) <= programs })
}
