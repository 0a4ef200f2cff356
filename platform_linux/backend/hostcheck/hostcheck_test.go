//go:build linux

package hostcheck

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/runtime/hostreport"
)

// These are hosts that a test cannot make.
func TestJudgements(t *testing.T) {
	type judge = func(*hostreport.Check)
	release := func(text string) judge { return func(c *hostreport.Check) { judgeRelease(c, text) } }
	threads := func(used, pids, most uint64) judge {
		return func(c *hostreport.Check) { judgeThreads(c, used, pids, most) }
	}
	disk := func(blocks, inodes uint64) judge {
		return func(c *hostreport.Check) {
			judgeDisk(c, "--data-dir", "/d", unix.Statfs_t{Bsize: 1024, Blocks: 100, Bfree: blocks, Bavail: blocks, Files: 100, Ffree: inodes})
		}
	}
	for _, test := range []struct {
		judge judge
		level hostreport.Level
		text  string
	}{
		{release("4.19.0-27-amd64"), hostreport.Failure, "5.7"},
		{release("5.6.19"), hostreport.Failure, "5.7"},
		{release("5.10.0"), hostreport.OK, "before 6.15"},
		{release("10.0-rc1"), hostreport.OK, "Linux 10.0-rc1"},
		{threads(100, 32768, 60000), hostreport.OK, "100 of 32768"},
		{threads(32000, 32768, 60000), hostreport.Warning, "kernel.pid_max"},
		{threads(59000, 4194304, 60000), hostreport.Warning, "kernel.threads-max"},
		{disk(50, 50), hostreport.OK, "50KiB free of 100KiB"},
		{disk(5, 50), hostreport.Warning, "5KiB free"},
		{disk(50, 5), hostreport.Warning, "5 inodes"},
		{disk(0, 50), hostreport.Failure, "0B free"},
		{disk(5, 0), hostreport.Failure, "no inode"},
		{func(c *hostreport.Check) { judgeControllers(c, "cpuset cpu io pids") }, hostreport.Failure, "cgroup_enable=memory"},
	} {
		var check hostreport.Check
		test.judge(&check)
		require.Len(t, check.Findings, 1, test.text)
		got := check.Findings[0]
		require.Equal(t, test.level, got.Level, test.text)
		require.Contains(t, got.Detail+got.Remedy, test.text)
	}
}
