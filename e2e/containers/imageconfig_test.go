//go:build linux

package containers

import (
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

// imageWith pulls an image of busybox and one more layer, and returns its name.
func (n *node) imageWith(name string, config v1.Config, files ...registry.File) string {
	n.t.Helper()
	image := n.registry.Push(name, registry.Image(n.t, config, base(n.t), registry.Layer(n.t, files)))
	n.pull(image)
	return image
}

func withVolumes(paths ...string) v1.Config {
	config := v1.Config{Volumes: map[string]struct{}{}}
	for _, path := range paths {
		config.Volumes[path] = struct{}{}
	}
	return config
}

func rootReadOnly(readOnly bool) edit {
	return func(config *cri.ContainerConfig) { config.Linux.SecurityContext.ReadonlyRootfs = readOnly }
}

func claimAt(hostPath, target string) edit {
	return func(config *cri.ContainerConfig) {
		config.Mounts = append(config.Mounts, &cri.Mount{HostPath: hostPath, ContainerPath: target})
	}
}

// Docker in Docker keeps its overlays in a VOLUME, and an overlay cannot be the upper half of another.
func TestAnImageVolumeIsARealFolder(t *testing.T) {
	n := newNode(t).start()
	data := registry.Dir("data").WithMode(0o750)
	data.Uid = 1000
	image := n.imageWith("app", withVolumes("/data", "/data/inner/", "relative", "/", "/etc/passwd", "/sys/fs/cgroup"),
		data, registry.Text("data/seed/file", "kept"))
	p := n.runPod(onHost)
	require.Equal(t, "kept 1000 750\n", p.output("cat /data/seed/file; stat -c ' %u %a' /data; touch /data/inner/a /relative/a; test -f /etc/passwd",
		fromImage(image), rootReadOnly(true)))
	p.output("cd /data; mkdir l u w m; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w overlay m && touch m/x", fromImage(image),
		func(config *cri.ContainerConfig) {
			config.Linux.SecurityContext.Capabilities = &cri.Capability{AddCapabilities: []string{"SYS_ADMIN"}}
			config.Linux.SecurityContext.Apparmor = &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Unconfined}
		})
	require.Equal(t, "inner seed\n", p.output("cd /data; echo *", fromImage(image)), "each container has its own")
}

func TestAnImageVolumeHidesNoMount(t *testing.T) {
	n := newNode(t).start()
	image := n.imageWith("app", withVolumes("/var/db/data"), registry.Dir("var/db/data"), registry.Link("db", "var/db"), registry.Link("wal", "/var/db/data/wal"))
	p := n.runPod(onHost)
	for target, onClaim := range map[string]string{"/var/db": "data/wal/file", "/db": "data/wal/file", "/var/db/data": "wal/file", "/wal": "file"} {
		for _, readOnly := range []bool{false, true} {
			claim := t.TempDir()
			p.output("mkdir -p /var/db/data/wal && touch /var/db/data/wal/file", fromImage(image), claimAt(claim, target), rootReadOnly(readOnly))
			assert.FileExists(t, claim+"/"+onClaim, target)
		}
	}
}

func TestWritesToAnImageVolumeCountForEviction(t *testing.T) {
	n := newNode(t).start()
	image := n.imageWith("app", withVolumes("/data"))
	p := n.runPod(onHost)
	var both []container
	for _, readOnly := range []bool{false, true} {
		c := p.run("cd /data; head -c 8388608 /dev/zero >f; ln f g; truncate -s 1G sparse; echo written; exec sleep 9999", fromImage(image), rootReadOnly(readOnly))
		c.awaitLog("written")
		both = append(both, c)
	}
	for _, c := range both {
		testbed.Eventually(t, "8 MiB count once", func() bool {
			stats, err := n.ContainerStats(n.Ctx, &cri.ContainerStatsRequest{ContainerId: c.id})
			require.NoError(t, err)
			return stats.GetStats().GetWritableLayer().GetUsedBytes().GetValue()>>20 == 8
		})
	}
}

func TestATasksImageVolumeCountsAndLastsWithItsSandbox(t *testing.T) {
	n := newNode(t, "--disk-interval", "100ms").start()
	image := n.imageWith("app", withVolumes("/data"))
	require.Contains(t, fails(t, n.taskctl("run", "--id", "a", "--disk", "1Mi", "--image", image, "sh", "-c", "head -c 4000000 /dev/zero >/data/file; exec sleep 9999")), "disk")
	n.awaitClean()
	kept := glob(n.DataDir + "/sandboxes/*.volumes")
	require.Len(t, glob(n.DataDir+"/sandboxes/*.volumes/*/file"), 1)
	info, err := os.Stat(kept[0])
	require.NoError(t, err)
	require.EqualValues(t, 0o700, info.Mode().Perm())

	n.Flags = append(n.Flags, "--gc-delay", "1ms", "--gc-interval", "100ms")
	n.restart()
	testbed.Eventually(t, "both are collected", func() bool { return len(glob(kept[0], strings.TrimSuffix(kept[0], ".volumes"))) == 0 })
}

func TestAnImagesUserKeepsItsGroup(t *testing.T) {
	n := newNode(t).start()
	p := n.runPod(onHost)
	for _, c := range []struct {
		user  string
		given *cri.LinuxContainerSecurityContext
		want  string
	}{
		{"nobody:www-data", &cri.LinuxContainerSecurityContext{}, "65534 33"},
		{"nobody:www-data", &cri.LinuxContainerSecurityContext{RunAsUsername: "nobody"}, "65534 33"},
		{"999:999", &cri.LinuxContainerSecurityContext{RunAsUser: &cri.Int64Value{Value: 999}}, "999 999"},
		{"999:999", &cri.LinuxContainerSecurityContext{RunAsUser: &cri.Int64Value{Value: 999}, RunAsGroup: &cri.Int64Value{Value: 7}}, "999 7"},
		{"999:999", &cri.LinuxContainerSecurityContext{RunAsUser: &cri.Int64Value{Value: 33}}, "33 33"},
	} {
		assert.Equal(t, c.want+"\n", p.output("echo $(id -u) $(id -g)", fromImage(n.imageWith("app", v1.Config{User: c.user})), func(config *cri.ContainerConfig) {
			c.given.NamespaceOptions = config.GetLinux().GetSecurityContext().GetNamespaceOptions()
			config.Linux.SecurityContext = c.given
		}), c.given)
	}
}

func TestImagesWithOddSettingsStart(t *testing.T) {
	n := newNode(t).start()
	for name, c := range map[string]struct {
		config v1.Config
		files  []registry.File
	}{
		"env":             {config: v1.Config{Env: []string{"", "BARE", "=value", "PATH", "A=1", "A=2"}}},
		"signal":          {config: v1.Config{StopSignal: "SIGNOTHING"}},
		"workdir":         {config: v1.Config{WorkingDir: "not/there/", User: "1234"}},
		"workdir-link":    {config: v1.Config{WorkingDir: "/app"}, files: []registry.File{registry.Link("app", "/var/www")}},
		"workdir-volume":  {config: v1.Config{WorkingDir: "/data/app", Volumes: withVolumes("/data").Volumes}},
		"empty-group":     {config: v1.Config{User: "nobody:"}},
		"only-group":      {config: v1.Config{User: ":33"}},
		"no-accounts":     {config: v1.Config{User: "1234:1234"}, files: []registry.File{registry.Text(".wh.etc", "")}},
		"resolv-link":     {files: []registry.File{registry.Link("etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf")}},
		"hosts-folder":    {files: []registry.File{registry.Dir("etc/hosts"), registry.Link("etc/hostname", "hostname")}},
		"kernel-not-dirs": {files: []registry.File{registry.Link("dev", "/tmp"), registry.Text("proc", ""), registry.Link("sys", "nowhere")}},
	} {
		image := n.imageWith(name, c.config, c.files...)
		output, err := n.taskctl("run", "--image", image, "sh", "-c", "test -f /etc/resolv.conf -a -f /etc/hosts -a -d /proc/1 -a -c /dev/null").CombinedOutput()
		assert.NoError(t, err, "%s: %s", name, output)
	}
}

func TestATasksImageVolumeLastsThroughItsRestarts(t *testing.T) {
	n := newNode(t).start()
	image := n.imageWith("app", withVolumes("/data"), registry.Text("data/runs", "seed "))
	succeeds(t, n.taskctl("run", "-d", "--id", "a", "--restart", "on-failure", "--image", image, "sh", "-c", "printf 'run ' >>/data/runs; grep 'run run' /data/runs"))
	succeeds(t, n.taskctl("wait", "a"))
	require.Equal(t, "seed run run \n", succeeds(t, n.taskctl("logs", "a")))
}
