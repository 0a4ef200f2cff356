//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

// quotaSlack is how far past its limit a task may come.
const quotaSlack = 4*mebibyte + 512<<10

// withQuotas runs a test on each file system, with no measuring unless the flags ask for it.
func withQuotas(t *testing.T, test func(t *testing.T, n node), flags ...string) {
	testbed.NeedVM(t)
	for fileSystem := range testbed.QuotaFileSystems {
		t.Run(fileSystem, func(t *testing.T) {
			n := node{testbed.NewNode(t, testbed.Driver(), append([]string{"--disk-interval", "1h"}, flags...)...), t}
			n.UseQuotas(fileSystem)
			n.Start()
			test(t, n)
		})
	}
}

// xfsQuota runs a command of the operator's tool, which knows ext4 too.
func (n node) xfsQuota(command string) string {
	n.t.Helper()
	output, err := exec.Command("xfs_quota", "-x", "-f", "-c", command, n.DataDir).CombinedOutput()
	require.NoError(n.t, err, "%s", output)
	return string(output)
}

// limitedProjects lists those that have a hard limit on blocks.
func (n node) limitedProjects() (projects []string) {
	for line := range strings.Lines(n.xfsQuota("report -p -b -n -N")) {
		if fields := strings.Fields(line); len(fields) > 3 && fields[3] != "0" {
			projects = append(projects, fields[0])
		}
	}
	return projects
}

func fileBytes(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Size()
}

func TestAQuotaStopsATaskAtItsLimit(t *testing.T) {
	withQuotas(t, func(t *testing.T, n node) {
		n.xfsQuota("limit -p bhard=1m 1879048193") // the operator's, among our own numbers
		for _, blockSize := range []string{"4K", "1M", "64M"} {
			task := n.launch(blockSize, fmt.Sprintf("dd if=/dev/zero of=file bs=%s; exit 0", blockSize), asking("disk:10"), runAs("nobody"))
			n.requireOutOfDisk(task, "over the limit of 10MiB")
			require.LessOrEqual(t, fileBytes(t, task.GetSandbox()+"/file"), int64(10*mebibyte+quotaSlack))
		}
		within := n.launch("within", "dd if=/dev/zero of=file bs=64K count=150", asking("disk:10"), runAs("nobody"))
		require.Equal(t, finished, n.wait(within).GetState())

		web := serveFile(t, make([]byte, 20*mebibyte))
		close(web.finish)
		n.requireOutOfDisk(n.launch("fetch", "true", asking("disk:10"), fetching(&pb.Uri{Value: web.URL, OutputFile: "large"})), "disk")

		n.awaitClean()
		require.Equal(t, []string{"#1879048193"}, n.limitedProjects())
	})
}

func TestAQuotaFollowsUpdatesAndHoldsWithTheDaemonDown(t *testing.T) {
	withQuotas(t, func(t *testing.T, n node) {
		script := filling(1, "early") + gate + "exec dd if=/dev/zero of=file bs=64K"
		raised := n.launch("raised", script, asking("disk:2"), runAs("nobody"))
		added := n.launch("added", script, runAs("nobody"))
		n.Restart()
		for _, task := range []*pb.Task{raised, added} {
			_, err := n.UpdateTaskResources(n.Ctx, &pb.UpdateTaskResourcesRequest{Task: client.Ref(task), Resources: member("", "", asking("disk:8")).GetResources()})
			require.NoError(t, err)
		}
		n.KillDaemon()
		for _, task := range []*pb.Task{raised, added} {
			n.open(task)
			n.awaitOutcome(task)
			require.InDelta(t, 7*mebibyte+quotaSlack, fileBytes(t, task.GetSandbox()+"/file"), 128<<10)
		}
		n.Start()
		n.requireOutOfDisk(raised, "over the limit of 8MiB")
		n.requireOutOfDisk(added, "over the limit of 8MiB")
	})
}

func TestAQuotaIsBackedByMeasuring(t *testing.T) {
	withQuotas(t, func(t *testing.T, n node) {
		n.xfsQuota("limit -p bhard=100m 7")
		// On XFS the blocks of a file that is still open come to far more than its size.
		within := n.launch("within", "exec >file; head -c 9500K /dev/zero; touch ready || exit; "+forever, asking("disk:12"), runAs("nobody"))
		n.until("it has written", func() bool { return len(globbed(within.GetSandbox()+"/ready")) > 0 || n.state(within) != running })
		stuck := n.launch("stuck", "yes >file; "+forever, asking("disk:2"), runAs("nobody"))
		n.requireOutOfDisk(stuck, "over the limit of 2MiB")
		moved := n.launch("moved", "chattr -p 7 . || exit; "+filling(8, "file")+forever, asking("disk:2"), runAs("nobody"))
		n.requireOutOfDisk(moved, "over the limit of 2MiB")
		require.Equal(t, running, n.state(within))
		n.kill(within, nil)
		n.awaitClean()
		require.Equal(t, []string{"#7"}, n.limitedProjects())
	}, "--disk-interval", "200ms")
}

func TestAQuotaThatARebootLeavesGoesWithItsSandbox(t *testing.T) {
	withQuotas(t, func(t *testing.T, n node) {
		n.xfsQuota("limit -p bhard=1m 1879048193")
		n.launch("a", forever, asking("disk:2"))
		n.KillDaemon()
		n.Purge()
		require.Len(t, n.limitedProjects(), 2)
		n.Flags = append(n.Flags, "--gc-delay", "1ms", "--gc-interval", "100ms")
		n.Start()
		n.until("only the operator's limit is left", func() bool { return len(n.limitedProjects()) == 1 })
		require.Equal(t, []string{"#1879048193"}, n.limitedProjects())
	})
}
