//go:build linux

package containers

import (
	"os"
	"os/exec"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/registry"
)

func TestCopyToAndFromAContainerThatHasNoTar(t *testing.T) {
	n := newNode(t).start()
	busybox, err := os.ReadFile(tool("busybox"))
	require.NoError(t, err)
	image := n.registry.Push("bare", registry.Image(t, v1.Config{User: "1234"}, registry.Layer(t, []registry.File{
		registry.Program("sleep", string(busybox)), registry.Dir("settings"), registry.Text("settings/private", "root's").WithMode(0o600), registry.Link("conf", "/settings"),
	})))
	volume, fixed := string(n.newGate()), string(n.newGate())
	succeeds(t, n.taskctl("run", "-d", "--id", "web", "--image", image, "--grace", "0", "-v", volume+":/data", "-v", fixed+":/fixed:ro", "/sleep", "9999"))
	file := write(t, n.Dir+"/file", "text")

	succeeds(t, n.taskctl("cp", file, "web:/conf/"))
	succeeds(t, n.taskctl("cp", "web:settings", n.Dir+"/out"))
	require.Equal(t, "text", read(t, n.Dir+"/out/file"))
	require.Equal(t, "root's", read(t, n.Dir+"/out/private"))

	succeeds(t, n.taskctl("cp", file, "web:/data"))
	require.Equal(t, "1234\n", succeeds(t, exec.Command("stat", "-c", "%u", volume+"/file")))
	require.Contains(t, fails(t, n.taskctl("cp", file, "web:/fixed")), "read-only")
	require.Contains(t, fails(t, n.taskctl("cp", "web:/proc/1/environ", n.Dir)), "taskctl exec")
	succeeds(t, n.taskctl("cp", "web:/", n.Dir+"/all"))
	require.Equal(t, "text", read(t, n.Dir+"/all/data/file"))
	require.Empty(t, glob(n.Dir+"/all/proc/*"))

	succeeds(t, n.taskctl("cp", file, "web:/mnt/mesos/sandbox/kept"))
	succeeds(t, n.taskctl("kill", "--wait", "web"))
	succeeds(t, n.taskctl("cp", "web:/mnt/mesos/sandbox/kept", n.Dir))
	require.Equal(t, "text", read(t, n.Dir+"/kept"))
	succeeds(t, n.taskctl("cp", "web:kept", n.Dir+"/relative"))
	require.Equal(t, "text", read(t, n.Dir+"/relative"))
	require.Contains(t, fails(t, n.taskctl("cp", "web:/settings/file", n.Dir)), "only the sandbox")
	n.awaitClean()
}

func TestCopyFollowsNoLinkOfAContainersToTheHost(t *testing.T) {
	n := newNode(t).start()
	secret := write(t, n.Dir+"/secret", "secret")
	c := n.runPod(onHost).run("exec sleep 9999")
	c.sh("cd /tmp; ln -s " + secret + " abs; ln -s ../../../../../../../../.." + secret + " up; ln -s /proc/self/root magic; mknod zero c 1 5")
	file := write(t, n.Dir+"/file", "new")
	for _, path := range []string{"abs", "up", "magic" + secret, "zero"} {
		fails(t, n.taskctl("cp", "-L", c.id+":/tmp/"+path, n.Dir+"/got"))
		fails(t, n.taskctl("cp", file, c.id+":/tmp/"+path))
	}
	require.NoFileExists(t, n.Dir+"/got")
	require.Equal(t, "secret", read(t, secret))

	// Once the container has that path itself, the links lead there.
	c.sh("mkdir -p " + n.Dir)
	succeeds(t, n.taskctl("cp", file, c.id+":/tmp/up"))
	require.Equal(t, "new", c.sh("cat "+secret))
	require.Equal(t, "secret", read(t, secret))
}

func TestCopyHasOnlyTheRightsOfAnUnprivilegedContainer(t *testing.T) {
	n := newNode(t).start()
	volume := string(n.newGate())
	write(t, volume+"/open", "open")
	require.NoError(t, os.WriteFile(volume+"/private", nil, 0o600))
	_, err := n.LaunchTask(n.Ctx, &pb.LaunchTaskRequest{Spec: &pb.TaskSpec{
		Id: "a", Unprivileged: true, Command: &pb.Command{Argv: []string{"sleep", "9999"}, User: "1234"},
		Container: &pb.Container{Image: n.busybox, Volumes: []*pb.Volume{{HostPath: volume, ContainerPath: "/data"}}},
	}})
	require.NoError(t, err)
	succeeds(t, n.taskctl("cp", "a:/data/open", n.Dir))
	require.Contains(t, fails(t, n.taskctl("cp", "a:/data/private", n.Dir)), "permission denied")
	require.Contains(t, fails(t, n.taskctl("cp", n.Dir+"/open", "a:/etc")), "permission denied")
}
