//go:build linux

package containers

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (n *node) publish(id string, flags ...string) *exec.Cmd {
	args := append([]string{"run", "-d", "--id", id, "--grace", "0", "--image", n.busybox, "--network", "cni"}, flags...)
	return n.taskctl(append(args, "--", "httpd", "-f", "-h", "/var/www")...)
}

func publishing(port int32, address string) func(*cri.PodSandboxConfig) {
	return func(config *cri.PodSandboxConfig) {
		config.PortMappings = []*cri.PortMapping{{HostPort: port, ContainerPort: 80, HostIp: address}}
	}
}

func (n *node) requirePodRefused(text string, edit func(*cri.PodSandboxConfig)) {
	n.t.Helper()
	config := n.podConfig()
	edit(config)
	_, err := n.RunPodSandbox(n.Ctx, &cri.RunPodSandboxRequest{Config: config})
	require.Equal(n.t, codes.ResourceExhausted, status.Code(err))
	require.ErrorContains(n.t, err, text)
}

func TestAPublishedPortIsPartOfAdmission(t *testing.T) {
	n := newNode(t).start()
	succeeds(t, n.taskctl("run", "-d", "--id", "reserver", "--resources", "ports:[31000]", "sleep", "3600"))
	succeeds(t, n.publish("web", "-p", "8080:80", "-p", "31001:80"))
	succeeds(t, n.publish("both", "-p", "31002:80", "--resources", "ports:[31002]"))
	succeeds(t, n.publish("dns", "-p", "8080:53/udp"))
	group := write(t, n.Dir+"/group.yaml", "network: cni\npublish: [8081:80]\ntasks:\n- {id: brief, command: 'true'}\n- {id: member, command: sleep 3600}\n")
	succeeds(t, n.taskctl("run", "-d", "-f", group))
	succeeds(t, n.taskctl("wait", "brief"))
	p := n.runPod(publishing(31003, ""))
	n.runPod(publishing(8082, "127.0.0.1"))
	n.runPod(publishing(8082, "127.0.0.2"))

	for range 2 {
		require.Contains(t, fails(t, n.publish("late", "-p", "31000:80")), `31000 is reserved by the task "reserver"`)
		require.Contains(t, fails(t, n.publish("late", "-p", "8080:80")), `8080/tcp is published by the task "web"`)
		require.Contains(t, fails(t, n.publish("late", "-p", "8081:80")), "8081/tcp is published by the group of")
		require.Contains(t, fails(t, n.publish("late", "-p", "31003:80")), "test/"+p.config.GetMetadata().GetName())
		require.Contains(t, fails(t, n.publish("late", "-p", "8082:80")), "published by the pod")
		require.Contains(t, fails(t, n.taskctl("run", "--resources", "ports:[31001]", "true")), `31001 is published by the task "web"`)
		require.Contains(t, fails(t, n.taskctl("update", "reserver", "--resources", "ports:[31003]")), "31003 is published by the pod")
		n.requirePodRefused(`the task "web"`, publishing(8080, "127.0.0.1"))
		n.requirePodRefused(`the task "reserver"`, publishing(31000, ""))
		require.Contains(t, succeeds(t, n.taskctl("node", "-o", "json")), `"[31004-32000]"`, "what is published is not free, and so not offered")
		n.restart()
	}
	require.Contains(t, fails(t, n.publish("late", "-p", "9000:80", "-p", "9000:81")), "mapped to both 80 and 81")

	succeeds(t, n.taskctl("kill", "--wait", "web", "member"))
	_, err := n.StopPodSandbox(n.Ctx, &cri.StopPodSandboxRequest{PodSandboxId: p.id})
	require.NoError(t, err)
	succeeds(t, n.publish("next", "-p", "8080:80", "-p", "8081:80", "-p", "31003:80"))
	awaitPage(t, "10.88.0.1:8080")
}

func TestAMappingThatWouldNotWorkFailsTheLaunch(t *testing.T) {
	n := newNode(t).start()
	listener, err := net.Listen("tcp", ":8090")
	require.NoError(t, err)
	defer listener.Close()
	require.Contains(t, fails(t, n.publish("a", "-p", "8090:80")), "8090/tcp is in use by a process")

	network := n.Dir + "/cni/10-test.conflist"
	write(t, network, strings.Replace(read(t, network), `"portMappings": true`, `"portMappings": false`, 1))
	require.Contains(t, fails(t, n.publish("b", "-p", "8091:80")), "add portmap")
	group := write(t, n.Dir+"/group.yaml", "network: cni\npublish: [8091:80]\ntasks:\n- {id: member, command: sleep 3600}\n")
	require.Contains(t, fails(t, n.taskctl("run", "-d", "-f", group)), "add portmap")
	n.awaitClean()
}

func TestMembersOfAnyUserCanWriteEachOthersFiles(t *testing.T) {
	n := newNode(t).start()
	group := write(t, n.Dir+"/group.yaml", `
volumes: [data]
tasks:
- {id: image, image: `+n.busybox+`, command: "mkdir data/dir; echo image >data/draft; mv data/draft data/dir/log"}
- {id: dynamic, command: "until [ -e data/dir/log ]; do sleep 0.02; done; echo dynamic >>data/dir/log && cp data/dir/log data/dir/copy && cat data/dir/copy"}
`)
	require.Contains(t, succeeds(t, n.taskctl("run", "-f", group)), "dynamic\n")
	require.Equal(t, "image\ndynamic\n", succeeds(t, n.taskctl("logs", "dynamic")))
}
