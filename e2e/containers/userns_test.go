//go:build linux

package containers

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/registry"
)

const podRoot = 200_000

var podIDs = []*cri.IDMapping{{HostId: podRoot, Length: 65536}}

func withOwnUsers(config *cri.PodSandboxConfig) {
	config.Linux.SecurityContext.NamespaceOptions.UsernsOptions = &cri.UserNamespace{Mode: cri.NamespaceMode_POD, Uids: podIDs, Gids: podIDs}
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func ownerOf(t *testing.T, path string) uint32 {
	t.Helper()
	var stat unix.Stat_t
	require.NoError(t, unix.Lstat(path, &stat))
	return stat.Uid
}

func TestAPodWithAUserNamespace(t *testing.T) {
	n := newNode(t).start()
	if covered, _ := mountinfo.Mounted("/proc/sys"); covered {
		t.Skip("this test bed has made /proc/sys read-only, and the kernel then lets no user namespace mount a /proc")
	}
	image := fromImage(n.pushAndPull("volumes", v1.Config{Volumes: map[string]struct{}{"/var/www": {}, "/new": {}}}))
	p := n.runPod(withOwnUsers, func(p *cri.PodSandboxConfig) { p.Linux.Sysctls = map[string]string{"kernel.shm_rmid_forced": "1"} })
	private := n.Dir + "/private" // As the kubelet's folders, it is closed to all but the host's root.
	require.NoError(t, os.Mkdir(private, 0o700))
	volume := write(t, private+"/volume/given", "")
	c := p.run("echo ready; exec sleep 9999", image, func(c *cri.ContainerConfig) {
		c.Mounts = []*cri.Mount{
			{HostPath: private + "/volume", ContainerPath: "/mapped", UidMappings: podIDs, GidMappings: podIDs},
			{HostPath: volume, ContainerPath: "/file", Readonly: true, UidMappings: podIDs, GidMappings: podIDs},
		}
	})
	c.awaitLog("ready")
	n.restart()

	require.Equal(t, "0 200000 65536", words(c.sh("cat /proc/self/uid_map")))
	require.EqualValues(t, podRoot, ownerOf(t, "/proc/"+strconv.Itoa(c.pid())))
	require.Equal(t, "0\n", c.sh("stat -c %u / /bin/busybox /etc/hosts /dev/shm /mapped/given /file /var/www/index.html /new | sort -u"))
	c.sh("touch /made /mapped/made /new/made && echo >>/etc/passwd && ! touch /file")
	require.Zero(t, ownerOf(t, private+"/volume/made"))
	require.Equal(t, p.config.GetHostname()+" 1 0 65535", words(c.sh("hostname; cat /proc/sys/kernel/shm_rmid_forced /proc/sys/net/ipv4/ping_group_range")))

	shared := security(func(s *cri.LinuxContainerSecurityContext) { s.NamespaceOptions.Pid = cri.NamespaceMode_POD })
	p.run("exec httpd -f -h /var/www", shared)
	awaitPage(t, p.status().GetNetwork().GetIp())
	require.Contains(t, p.output("ps", shared), "httpd")
	require.Equal(t, "0\n", n.runPod().output("stat -c %u /bin/busybox"), "the image's files are as they were")

	// In a user namespace the kernel refuses a remount that would drop such flags, and /run usually has them.
	hardened := t.TempDir()
	require.NoError(t, unix.Mount("tmpfs", hardened, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
	defer func() { require.NoError(t, unix.Unmount(hardened, unix.MNT_DETACH)) }()
	p.output("! touch /hardened/file", func(c *cri.ContainerConfig) {
		c.Mounts = []*cri.Mount{{HostPath: hardened, ContainerPath: "/hardened", Readonly: true, UidMappings: podIDs, GidMappings: podIDs}}
	})

	_, err := n.CreateContainer(n.Ctx, p.request("true", security(func(s *cri.LinuxContainerSecurityContext) { s.RunAsUser = &cri.Int64Value{Value: 70000} })))
	require.ErrorContains(t, err, "outside the pod's user namespace")
	config := n.podConfig()
	withOwnUsers(config)
	onHost(config)
	_, err = n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: config})
	require.ErrorContains(t, err, "cannot share the host's network")
}

func TestAnIDMappedMountWithoutAUserNamespace(t *testing.T) {
	n := newNode(t).start()
	write(t, n.Dir+"/volume/given", "")
	require.Equal(t, "200000\n", n.runPod(onHost).output("stat -c %u /mapped/given", func(c *cri.ContainerConfig) {
		c.Mounts = []*cri.Mount{{HostPath: n.Dir + "/volume", ContainerPath: "/mapped", UidMappings: podIDs, GidMappings: podIDs}}
	}))
}

func TestATallImageInAUserNamespace(t *testing.T) {
	n := newNode(t).start()
	if covered, _ := mountinfo.Mounted("/proc/sys"); covered {
		t.Skip("this test bed has made /proc/sys read-only, and the kernel then lets no user namespace mount a /proc")
	}
	layers := append([]v1.Layer{base(t)}, slices.Repeat([]v1.Layer{marker(t, "")}, 140)...)
	image := n.registry.Push("tall", registry.Image(t, v1.Config{}, layers...))
	n.pull(image)
	require.Equal(t, "0\n", n.runPod(withOwnUsers).output("touch /marker; stat -c %u /bin/busybox", fromImage(image)))
}
