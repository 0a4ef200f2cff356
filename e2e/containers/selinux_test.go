//go:build linux

package containers

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/selinux/go-selinux"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// enforceSELinux changes a setting of the kernel, so it runs only in a VM.
func enforceSELinux(t *testing.T) {
	t.Helper()
	if os.Getenv("TASKLET_TEST_VM") == "" || !selinux.GetEnabled() {
		t.Skip("needs a VM with SELinux; make e2e-extras-vm has one")
	}
	require.NoError(t, selinux.SetEnforceMode(selinux.Enforcing))
	t.Cleanup(func() { require.NoError(t, selinux.SetEnforceMode(selinux.Permissive)) })
}

func (c container) label() string {
	return strings.TrimRight(read(c.t, fmt.Sprintf("/proc/%d/attr/current", c.pid())), "\x00\n")
}

func volume(path string, relabel bool) edit {
	return func(c *cri.ContainerConfig) {
		c.Mounts = append(c.Mounts, &cri.Mount{HostPath: path, ContainerPath: "/volume", SelinuxRelabel: relabel})
	}
}

const ownLevel = `^system_u:system_r:container_t:s0:c\d+,c\d+$`

func TestSELinuxKeepsPodsFromEachOthersFilesAndFromTheHosts(t *testing.T) {
	enforceSELinux(t)
	n := newNode(t, "--selinux-labels", "all").start()
	data := filepath.Dir(write(t, filepath.Join(n.Dir, "data", "file"), "secret\n"))
	hosts := filepath.Dir(write(t, filepath.Join(n.Dir, "host", "file"), "secret\n"))
	const try = "cat /volume/file 2>/dev/null || echo denied"

	p := n.runPod()
	owner := p.run("echo more >>/volume/file && echo x >/written && echo x >/dev/shm/x && cat /etc/hostname && exec sleep 9999", volume(data, true))
	owner.awaitLog(p.config.GetHostname())
	require.Regexp(t, ownLevel, owner.label())
	require.Equal(t, owner.label(), strings.TrimRight(owner.sh("cat /proc/self/attr/current"), "\x00\n"), "an exec is confined too")
	require.Equal(t, "denied\n", p.output(try, volume(hosts, false)))

	n.restart()
	require.Equal(t, "secret\nmore\n", p.output(try, volume(data, false)), "the pod keeps its level through a restart")
	require.Equal(t, "denied\n", n.runPod().output(try, volume(data, false)))

	privileged := n.runPod(func(p *cri.PodSandboxConfig) { p.Linux.SecurityContext.Privileged = true })
	require.Equal(t, "secret\n", privileged.output(try, volume(hosts, false), security(func(s *cri.LinuxContainerSecurityContext) { s.Privileged = true })))
}

func TestSELinuxOptionsAreHonouredWithoutTheSetting(t *testing.T) {
	enforceSELinux(t)
	n := newNode(t).start()
	const stay = "echo ready; exec sleep 9999"
	options := func(option *cri.SELinuxOption) edit {
		return security(func(s *cri.LinuxContainerSecurityContext) { s.SelinuxOptions = option })
	}
	labelOf := func(p pod, edits ...edit) string {
		c := p.run(stay, edits...)
		c.awaitLog("ready")
		return c.label()
	}

	plain := n.runPod(onHost)
	require.NotContains(t, labelOf(plain), "container_t")
	require.Regexp(t, ownLevel, labelOf(plain, options(&cri.SELinuxOption{Type: "container_t"})))

	labelled := n.runPod(onHost, func(p *cri.PodSandboxConfig) {
		p.Linux.SecurityContext.SelinuxOptions = &cri.SELinuxOption{Level: "s0:c1,c2"}
	})
	require.Equal(t, "system_u:system_r:container_t:s0:c1,c2", labelOf(labelled))
	require.Equal(t, "system_u:system_r:container_t:s0:c3,c4", labelOf(labelled, options(&cri.SELinuxOption{Level: "s0:c3,c4"})))

	for _, bad := range []*cri.SELinuxOption{{Type: "no_such_t"}, {Level: `s0",upperdir=/tmp,x="`}} {
		_, err := n.CreateContainer(n.Ctx, plain.request(stay, options(bad)))
		require.Equal(t, codes.InvalidArgument, status.Code(err), err)
		require.ErrorContains(t, err, "correct seLinuxOptions")
	}
}
