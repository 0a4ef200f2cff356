//go:build linux

package containers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/testbed"
)

func needCRIU(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("criu"); err != nil || os.Getenv("TASKLET_TEST_VM") == "" {
		t.Skip("needs a VM with CRIU; make e2e-extras-vm has one")
	}
}

func (c container) checkpoint(path string) error {
	_, err := c.CheckpointContainer(c.Ctx, &cri.CheckpointContainerRequest{ContainerId: c.id, Location: path})
	return err
}

const ticks = "while :; do echo tick; sleep 0.2; done"

func (c container) awaitTick() {
	c.t.Helper()
	before := len(c.log())
	testbed.Eventually(c.t, "the container goes on", func() bool { return len(c.log()) > before })
}

func TestACheckpointHasTheMemoryAndTheChangedFilesOfAContainerThatGoesOn(t *testing.T) {
	needCRIU(t)
	n := newNode(t).start()
	// The text is put together at run time, so that it is nowhere but in the shell's memory.
	c := n.runPod().run("kept=only-in-$((6*7))-memory; echo new >/written; rm /etc/group; " + ticks)
	c.awaitLog("tick")
	pid := c.pid()
	path := filepath.Join(t.TempDir(), "checkpoint.tar")
	require.NoError(t, c.checkpoint(path))
	c.awaitTick()
	require.Equal(t, pid, c.pid())

	info, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())
	require.True(t, strings.Contains(read(t, path), "only-in-42-memory"))
	changes := succeeds(t, exec.Command("sh", "-c", `tar -xOf "$0" rootfs-diff.tar | tar -t`, path))
	require.Subset(t, strings.Fields(changes), []string{"written", "etc/.wh.group"})
	shown := succeeds(t, exec.Command("checkpointctl", "inspect", "--ps-tree", path))
	require.Contains(t, shown, c.id)
	require.Contains(t, shown, c.status().GetMetadata().GetName())
	require.Regexp(t, `\[1\] +sh`, shown)

	require.ErrorContains(t, c.checkpoint(path), "exists already")
	c.awaitTick()
}

func TestADaemonThatDiesInACheckpointLeavesNoContainerPaused(t *testing.T) {
	needCRIU(t)
	n := newNode(t)
	// This OCI runtime stops for good where it would call CRIU, as if it had been killed with the daemon.
	reached := filepath.Join(n.Dir, "reached")
	program := write(t, filepath.Join(n.Dir, "runtime", filepath.Base(os.Getenv("TASKLET_TEST_OCI"))), `#!/bin/sh
case " $* " in *" checkpoint "*) touch `+reached+`; while kill -0 $PPID; do sleep 0.1; done; exit 1 ;; esac
exec `+os.Getenv("TASKLET_TEST_OCI")+` "$@"`)
	n.Flags = append(n.Flags, "--oci-runtime", program)
	c := n.start().runPod(onHost).run(ticks)
	c.awaitLog("tick")
	dir := t.TempDir()
	failed := make(chan error, 1)
	go func() { failed <- c.checkpoint(filepath.Join(dir, "checkpoint.tar")) }()
	awaitFile(t, reached)
	require.Contains(t, read(t, filepath.Join("/sys/fs/cgroup", c.cgroup(""), "cgroup.events")), "frozen 1")

	n.restart()
	require.Error(t, <-failed)
	c.awaitTick()
	require.Empty(t, glob(dir+"/*", n.DataDir+"/*/containers/*/checkpoint"))
}

func TestACheckpointThatCannotBeMadeSaysWhy(t *testing.T) {
	if _, err := exec.LookPath("criu"); err == nil {
		t.Skip("needs a host without CRIU")
	}
	c := newNode(t).start().runPod(onHost).run(ticks)
	require.ErrorContains(t, c.checkpoint("checkpoint.tar"), "absolute path")
	require.ErrorContains(t, c.checkpoint(filepath.Join(t.TempDir(), "checkpoint.tar")), "install criu")
}
