//go:build linux

package oci

import (
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

func TestCapabilities(t *testing.T) {
	host := map[string]bool{"CAP_CHOWN": true, "CAP_KILL": true, "CAP_BPF": true, "CAP_MKNOD": false}
	words := strings.Fields
	for _, c := range []struct{ add, drop, ambient, want, wantAmbient string }{
		{want: "CAP_CHOWN CAP_KILL"},
		{add: "bpf", drop: "CAP_KILL", want: "CAP_BPF CAP_CHOWN"},
		{add: "ALL", drop: "kill", want: "CAP_BPF CAP_CHOWN"},
		{add: "BPF", drop: "all", want: "CAP_BPF"},
		{add: "BPF", drop: "BPF", want: "CAP_CHOWN CAP_KILL"},
		{ambient: "BPF", drop: "ALL", want: "CAP_BPF", wantAmbient: "CAP_BPF"},
	} {
		got, err := Capabilities(runtime.Security{AddCapabilities: words(c.add), DropCapabilities: words(c.drop), AmbientCapabilities: words(c.ambient)}, host)
		require.NoError(t, err)
		require.Equal(t, c.want, strings.Join(got.Bounding, " "), c)
		require.Equal(t, c.wantAmbient, strings.Join(got.Inheritable, " "), c)
	}
	_, err := Capabilities(runtime.Security{AddCapabilities: words("MKNOD")}, host)
	require.ErrorContains(t, err, "taskletd lacks CAP_MKNOD")
}

func TestCommand(t *testing.T) {
	words := strings.Fields
	image := ocispec.ImageConfig{Entrypoint: words("entry"), Cmd: words("cmd")}
	for want, given := range map[string][2]string{"entry cmd": {}, "entry args": {"", "args"}, "own": {"own"}, "own args": {"own", "args"}} {
		require.Equal(t, words(want), command(runtime.Launch{Argv: words(given[0]), Container: &runtime.Container{Args: words(given[1])}}, image))
	}
}

func TestMountsHideNoOther(t *testing.T) {
	spec, err := Spec(Input{
		Launch: runtime.Launch{Shell: ":", Container: &runtime.Container{}},
		Mounts: []runtime.Mount{{Target: "/a/b/", Source: "/1"}, {Target: "/a", Source: "/2"}, {Target: "a", Source: "/3"}, {Target: "/dev", Source: "/dev"}},
	})
	require.NoError(t, err)
	var mounts []string
	for _, m := range spec.Mounts {
		mounts = append(mounts, m.Destination+"="+m.Source)
	}
	require.Equal(t, "/proc=proc /sys=sysfs /a=/3 /dev=/dev /a/b=/1 /sys/fs/cgroup=cgroup", strings.Join(mounts, " "))
}

func TestLimitsThatTheHostLacks(t *testing.T) {
	resources := func(swap int64, hugePages uint64) (specs.LinuxResources, error) {
		return Resources(runtime.Limits{Cgroup: &specs.LinuxResources{
			Memory: &specs.LinuxMemory{Limit: new(int64(100)), Swap: &swap}, HugepageLimits: []specs.LinuxHugepageLimit{{Pagesize: "2MB", Limit: hugePages}},
		}}, Host{HasSwap: true})
	}
	got, err := resources(100, 0)
	require.NoError(t, err)
	require.Equal(t, specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(100))}}, got)
	_, err = resources(200, 0)
	require.ErrorContains(t, err, "swapaccount")
	_, err = resources(100, 1)
	require.ErrorContains(t, err, "hugetlb")
}
