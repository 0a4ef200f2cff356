//go:build linux

package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// UseTmpfs puts the data folder of a node that has not started on a tmpfs with those options.
func (n *Node) UseTmpfs(options string) {
	n.tb.Helper()
	require.NoError(n.tb, os.Mkdir(n.DataDir, 0o711))
	if err := unix.Mount("tmpfs", n.DataDir, "tmpfs", 0, "mode=711,"+options); err != nil {
		n.tb.Skipf("needs to mount a tmpfs: %v", err)
	}
	n.unmountAfterPurge(n.DataDir)
}

// RunOnTmpfs gives a node that has not started a run folder like a real host's.
func (n *Node) RunOnTmpfs() *Node {
	n.tb.Helper()
	require.NoError(n.tb, os.Mkdir(n.RunDir, 0o711))
	require.NoError(n.tb, unix.Mount("tmpfs", n.RunDir, "tmpfs", 0, "mode=711"))
	n.unmountAfterPurge(n.RunDir)
	return n
}

// QuotaFileSystems are those that have project quotas, with the arguments that make one.
var QuotaFileSystems = map[string][]string{
	"xfs":  {"mkfs.xfs", "-q"},
	"ext4": {"mke2fs", "-q", "-t", "ext4", "-b", "4096", "-I", "256", "-O", "quota,project"},
}

// NeedVM skips a test that must not run on a kernel that others share.
func NeedVM(tb testing.TB) {
	tb.Helper()
	if os.Getenv("TASKLET_TEST_VM") == "" {
		tb.Skip("mounts a disk with quotas, and so runs only in the VM")
	}
}

// UseQuotas puts the data folder of a node that has not started on one of QuotaFileSystems.
func (n *Node) UseQuotas(fileSystem string) {
	n.tb.Helper()
	image := filepath.Join(n.Dir, "disk")
	for _, argv := range [][]string{
		{"truncate", "--size", "512M", image},
		append(QuotaFileSystems[fileSystem], image),
		{"mount", "--mkdir", "-o", "loop,prjquota", image, n.DataDir},
	} {
		output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
		require.NoError(n.tb, err, "%v: %s", argv, output)
	}
	n.unmountAfterPurge(n.DataDir)
}

func (n *Node) unmountAfterPurge(dir string) {
	earlier := n.AfterPurge
	n.AfterPurge = func() {
		defer func() { require.NoError(n.tb, unix.Unmount(dir, unix.MNT_DETACH)) }()
		if earlier != nil {
			earlier()
		}
	}
}
