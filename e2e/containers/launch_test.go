//go:build linux

package containers

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/podbed"
)

// wrapRuntime has a line of shell take the place of the OCI runtime's "run". In it, `real` is that call.
func (n *node) wrapRuntime(line string) *node {
	script := fmt.Sprintf("#!/bin/sh\ncase $* in *' run '*) ;; *) exec %[1]s \"$@\";; esac\nreal() { %[1]s \"$@\"; }\n%s\n", podbed.OCIRuntime(), line)
	n.Flags = append(n.Flags, "--oci-runtime", write(n.t, n.Dir+"/wrapped", script))
	return n
}

// runc writes the PID when the container runs already, and kills it if that fails, as on a full disk.
func TestAStartedContainerNeedsNoRoomInTheRunFolder(t *testing.T) {
	n := newNode(t).wrapRuntime(`mkdir pid; real "$@"`).start()
	require.Contains(t, succeeds(t, n.taskctl("run", "--image", n.busybox, "echo", "ran")), "ran\n")
}

// On a full disk crun writes a part of a seccomp filter, and puts that in its cache.
func TestAFilterThatCrunCutShortFailsNoLaterContainer(t *testing.T) {
	if filepath.Base(podbed.OCIRuntime()) != "crun" {
		t.Skip("only crun has a cache of seccomp filters")
	}
	n := newNode(t).start()
	succeeds(t, n.taskctl("run", "--image", n.busybox, "true"))
	filters := glob(n.RunDir + "/*/oci/crun/.cache/seccomp/*")
	require.Len(t, filters, 1)
	require.NoError(t, os.Truncate(filters[0], 512))
	require.Contains(t, fails(t, n.taskctl("run", "--image", n.busybox, "true")), "seccomp")
	require.Equal(t, "Seccomp:\t2\n", succeeds(t, n.taskctl("run", "--image", n.busybox, "grep", "Seccomp:", "/proc/self/status")))
}

func TestAContainerThatRanIsNotSaidToHaveNeverStarted(t *testing.T) {
	n := newNode(t)
	g := n.newGate()
	n.wrapRuntime(fmt.Sprintf(`real "$@"; until [ -e %s/ran ]; do sleep 0.01; done; kill -9 $$`, g)).start()
	_ = n.taskctl("run", "-d", "--id", "cut", "--image", n.busybox, "-v", string(g)+":/gate", "sh", "-c", "echo ran; touch /gate/ran; exec sleep 9999").Run()
	task := n.view("wait", "cut")
	require.Equal(t, "TASK_GONE", task.State)
	require.Regexp(t, "may have begun to run: .* was ended by SIGKILL", succeeds(t, n.taskctl("describe", "cut")))
	n.awaitClean()
	require.Equal(t, "ran\n", succeeds(t, n.taskctl("logs", "cut")))
}

// On a busy node a sound runtime takes seconds.
func TestAContainerThatIsKilledInASlowStartKeepsItsStatus(t *testing.T) {
	n := newNode(t)
	called := n.Dir + "/called"
	n.wrapRuntime(fmt.Sprintf(`touch %s; sleep 2; real "$@"`, called)).start()
	c := n.runPod(onHost).create("exec sleep 9999")
	var calls sync.WaitGroup
	defer calls.Wait()
	calls.Go(func() { _, _ = n.StartContainer(n.Ctx, &cri.StartContainerRequest{ContainerId: c.id}) })
	awaitFile(t, called)
	_, err := n.StopContainer(n.Ctx, &cri.StopContainerRequest{ContainerId: c.id})
	require.NoError(t, err)
	require.EqualValues(t, 137, c.status().GetExitCode())
}

// runc says that a container runs an instant before its own program gives way to the command. No test
// can hold it there, so the shell plays that part.
func TestNoSignalGoesToRuncInPlaceOfTheCommand(t *testing.T) {
	const likeRunc = `printf 'runc:[2:INIT]' >/proc/$$/comm; trap 'exit 2' TERM; echo ready; usleep 200000; exec sleep 9999`
	n := newNode(t).start()
	for _, send := range []func(container){
		func(container) {},
		func(c container) { succeeds(t, n.taskctl("signal", "--framework", "cri", c.id, "TERM")) },
	} {
		c := n.runPod(onHost).run(likeRunc)
		c.awaitLog("ready\n")
		send(c)
		_, err := n.StopContainer(n.Ctx, &cri.StopContainerRequest{ContainerId: c.id, Timeout: 1})
		require.NoError(t, err)
		require.EqualValues(t, 137, c.status().GetExitCode())
	}
}
