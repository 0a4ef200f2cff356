//go:build linux

// Package podbed is testbed for containers: a node with a registry and a bridge
// network of its own. It changes the network, so it runs only in a test bed.
//
// TASKLET_TEST_TOOLS names the folder that `hack/testbed/tools.sh cri` made, and
// TASKLET_TEST_OCI the OCI runtime: runc, crun from that folder, or the path of another.
package podbed

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/mountfs"
)

// What Base has in /etc, and the name of the network's bridge.
const (
	Passwd = "root:x:0:0:root:/root:/bin/sh\nwww-data:x:33:33:www-data:/var/www:/bin/false\nnobody:x:65534:65534:nobody:/home:/bin/false\n"
	Groups = "root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n"
	Bridge = "tasklet0"
)

// Tool is the path of a program that tools.sh has fetched.
func Tool(name string) string { return filepath.Join(os.Getenv("TASKLET_TEST_TOOLS"), name) }

// OCIRuntime is the one under test.
func OCIRuntime() string {
	if os.Getenv("TASKLET_TEST_OCI") == "crun" {
		return Tool("crun")
	}
	return cmp.Or(os.Getenv("TASKLET_TEST_OCI"), "runc")
}

var baseLayer v1.Layer

// Base has a static busybox. Tests that use it run one at a time.
func Base(tb testing.TB) v1.Layer {
	tb.Helper()
	if baseLayer != nil {
		return baseLayer
	}
	applets, err := exec.Command(Tool("busybox"), "--list").Output()
	require.NoError(tb, err)
	busybox, err := os.ReadFile(Tool("busybox"))
	require.NoError(tb, err)
	files := []registry.File{registry.Dir("tmp").WithMode(0o1777)}
	for dir := range strings.FieldsSeq("bin etc home root usr usr/sbin var var/run var/www") {
		files = append(files, registry.Dir(dir))
	}
	files = append(files, registry.Program("bin/busybox", string(busybox)),
		registry.Text("etc/passwd", Passwd), registry.Text("etc/group", Groups), registry.Text("var/www/index.html", "hello\n"))
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			files = append(files, registry.Link("bin/"+applet, "busybox"))
		}
	}
	baseLayer = registry.Layer(tb, files)
	return baseLayer
}

// Node fails its test if a purge leaves a mount, a lease, an interface or a file of a container's.
type Node struct {
	*testbed.Node
	Registry *registry.Registry
	// Busybox names an image in the Registry.
	Busybox string
	tb      testing.TB
}

// Need skips a test outside a test bed.
func Need(tb testing.TB) {
	tb.Helper()
	if os.Getenv("TASKLET_TEST_PRIVATE") == "" {
		tb.Skip("needs a test bed's private network; see docs/internals/testing.md")
	}
}

// New prepares a node, where Need allows.
func New(tb testing.TB, flags ...string) *Node {
	tb.Helper()
	Need(tb)
	n := &Node{Registry: registry.New(tb), tb: tb}
	n.Busybox = n.Registry.Push("busybox:latest", registry.Image(tb, v1.Config{Cmd: []string{"sh"}}, Base(tb)))
	mirrors := n.Registry.MirrorAll()
	n.Node = testbed.NewNode(tb, testbed.Driver())
	n.Flags = slices.Concat([]string{"--oci-runtime", OCIRuntime(), "--cni-conf-dir", n.Dir + "/cni", "--registry-config-dir", mirrors}, flags)
	n.AfterPurge = func() { require.Empty(tb, n.Leftovers()) }
	require.NoError(tb, os.Mkdir(n.Dir+"/cni", 0o755))
	require.NoError(tb, os.WriteFile(n.Dir+"/cni/10-test.conflist", fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "test", "plugins": [
		{"type": "bridge", "bridge": %q, "isGateway": true, "hairpinMode": true, "ipam": {"type": "host-local",
		 "dataDir": %q, "ranges": [[{"subnet": "10.88.0.0/16"}]], "routes": [{"dst": "0.0.0.0/0"}]}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`, Bridge, n.Dir+"/leases"), 0o644))
	return n
}

// Glob joins the matches of all patterns.
func Glob(patterns ...string) (all []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		all = append(all, matches...)
	}
	return all
}

// publicNetns matches the network namespaces of CRI pods. A test bed has one node at a time.
const publicNetns = "/var/run/netns/tasklet-*"

// mounts leaves out any on the folders themselves, which are the test's.
func (n *Node) mounts() (paths []string) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(n.Dir))
	require.NoError(n.tb, err)
	for _, mount := range mounts {
		if path := mount.Mountpoint; path != n.RunDir && path != n.DataDir {
			paths = append(paths, path)
		}
	}
	return append(paths, Glob(publicNetns)...)
}

// Leftovers is empty when the node has no pod or container.
func (n *Node) Leftovers() []string {
	left := Glob(n.Dir+"/leases/test/10.*", n.Dir+"/*/*/containers/*", n.Dir+"/*/*/pods/*", n.Dir+"/*/*/networks/*", n.RunDir+"/*/oci/*/[0-9a-f]*")
	for _, path := range n.mounts() {
		if path != n.PinsMount() || !n.Running() { // It stays until the keeper leaves, or a purge.
			left = append(left, "a mount on "+path)
		}
	}
	for _, dir := range cgroup.Everywhere(n.Workloads.Name) {
		left = append(left, Glob(dir+"/"+cgroup.ContainerPrefix+"*", dir+"/"+strings.Repeat("?", 64), dir+"/*.slice/*.slice")...)
	}
	if links, _ := exec.Command("ip", "-o", "link", "show", "master", Bridge).Output(); len(links) > 0 {
		left = append(left, string(links))
	}
	return left
}

// PowerOff leaves what is on disk, and takes all that is in the kernel or the run folder.
func (n *Node) PowerOff() {
	n.tb.Helper()
	keeper := n.KeeperPID(n.tb)
	n.KillDaemon()
	testbed.Kill(n.tb, keeper)
	if n.Driver == "systemd" { // which starts the keeper again
		require.NoError(n.tb, exec.Command("systemctl", "stop", n.KeeperService()).Run())
	}
	require.NoError(n.tb, n.Workloads.Kill(context.Background()))
	if n.Driver == "systemd" {
		require.NoError(n.tb, exec.Command("systemctl", "stop", n.CgroupRoot).Run())
	}
	require.NoError(n.tb, cgroup.Remove(append(cgroup.Everywhere(n.Workloads.Name), append(n.Workloads.AllDirs(), n.Home.Home)...)...))
	for _, path := range slices.Backward(n.mounts()) {
		require.NoError(n.tb, mountfs.Unmount(path))
	}
	for _, path := range Glob(n.RunDir+"/*", publicNetns) {
		require.NoError(n.tb, os.RemoveAll(path))
	}
}
