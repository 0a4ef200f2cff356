//go:build linux

package containers

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

func TestAPodThatAFullDiskRefusesLeavesNothing(t *testing.T) {
	n := newNode(t)
	n.UseTmpfs("")
	n.Start()
	testbed.Eventually(t, "the disk is surveyed", func() bool { return len(glob(n.DataDir+"/disk-survey.json")) > 0 })
	require.NoError(t, os.RemoveAll(n.DataDir+"/reserve")) // or the node would find room in that
	var disk unix.Statfs_t
	require.NoError(t, unix.Statfs(n.DataDir, &disk))
	require.NoError(t, unix.Mount("", n.DataDir, "", unix.MS_REMOUNT, fmt.Sprint("nr_inodes=", disk.Files-disk.Ffree+1)))
	_, err := n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: n.podConfig()})
	require.ErrorContains(t, err, "no space left")
	require.Empty(t, n.Leftovers())
}

func TestAContainerThatFillsTheDiskPays(t *testing.T) {
	n := newNode(t)
	n.UseTmpfs("size=64m")
	n.start()
	neighbour := n.launchSpec(n.imageTask("neighbour", "until test -e go; do sleep 0.05; done; seq 1000"))
	for id, flood := range map[string]string{
		"files":   "yes >/tmp/file; sleep 3600",
		"deleted": "exec 3>/tmp/file; rm /tmp/file; yes >&3; sleep 3600",
		"exits":   "exec yes >/tmp/file",
	} {
		end := n.endOf(n.launchSpec(n.imageTask(id, flood)))
		require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_DISK, end.GetReason(), id)
		require.Contains(t, end.GetMessage(), "filling the node's disk")
		testbed.Eventually(t, "its files are gone", func() bool { return len(glob(n.DataDir+"/*/containers/*")) == 1 })
	}
	write(t, neighbour.GetSandbox()+"/go", "")
	require.Equal(t, pb.TaskState_TASK_FINISHED, n.endOf(neighbour).GetState())
	require.Len(t, strings.Fields(read(t, neighbour.GetSandbox()+"/stdout")), 1000)
}

func TestAShortDiskLosesItsUnusedImages(t *testing.T) {
	n := newNode(t, "--gc-interval", "20ms", "--gc-headroom", "50%")
	n.UseTmpfs("size=64m")
	n.startWithoutKubelet()
	image := glob(n.DataDir + "/images/index/*.json")[0]
	require.NoError(t, os.Chtimes(image, time.Time{}, time.Now().Add(-time.Hour)))
	write(t, n.DataDir+"/foreign", strings.Repeat("x", 32<<20))
	testbed.Eventually(t, "the image is collected", func() bool { return len(glob(image, n.DataDir+"/images/layers/*")) == 0 })
}

func TestAQuotaCoversASandboxAndItsContainerTogether(t *testing.T) {
	testbed.NeedVM(t)
	for fileSystem := range testbed.QuotaFileSystems {
		t.Run(fileSystem, func(t *testing.T) {
			n := newNode(t, "--disk-interval", "1h")
			n.UseQuotas(fileSystem)
			n.start()
			spec := n.imageTask("a", "head -c 4194304 /dev/zero >file; cat /dev/zero >/tmp/file; exit $(($(stat -c %s /tmp/file) / 104858))")
			spec.Resources = []*pb.Resource{{Name: "disk", Value: &pb.Resource_Scalar{Scalar: 10}}}
			end := n.endOf(n.launchSpec(spec))
			require.Equal(t, pb.Reason_REASON_CONTAINER_LIMITATION_DISK, end.GetReason(), end.GetMessage())
			require.InDelta(t, 105, end.GetExitCode(), 2, "the tenths of a MiB in its own files: what the sandbox left of the limit, and the slack of 4.5 MiB")
		})
	}
}

func TestAnImageThatWouldFillTheDiskHurtsNoTask(t *testing.T) {
	n := newNode(t)
	n.UseTmpfs("size=64m,nr_inodes=4000")
	n.start()
	neighbour := n.launchSpec(n.imageTask("neighbour", "until test -e go; do echo text >file || exit; sleep 0.01; done"))
	var many []registry.File
	for i := range 4000 {
		many = append(many, registry.Text(fmt.Sprint(i), ""))
	}
	for name, layer := range map[string]v1.Layer{
		"download": static.NewLayer(make([]byte, 64<<20), types.OCIUncompressedLayer),
		"unpacked": registry.Layer(t, []registry.File{registry.Text("zeros", string(make([]byte, 64<<20)))}),
		"inodes":   registry.Layer(t, many),
	} {
		err := n.tryPull(n.registry.Push(name, registry.Image(t, v1.Config{}, marker(t, name), layer)), nil)
		require.ErrorContains(t, err, "does not fit on the node's disk", name)
		n.awaitLayers(1)
		require.Empty(t, glob(n.DataDir+"/images/partial/*"))
	}
	write(t, neighbour.GetSandbox()+"/go", "")
	require.Equal(t, pb.TaskState_TASK_FINISHED, n.endOf(neighbour).GetState())
}
