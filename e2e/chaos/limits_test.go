//go:build linux

package chaos

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/podbed"
)

// reach makes as many things as docs/reference/limits.md allows. The next is refused, after a crash too.
func reach(t *testing.T, n *podbed.Node, limit int, what string, makeOne func(name string) error) {
	var all errgroup.Group
	all.SetLimit(8)
	for i := range limit {
		all.Go(func() error { return makeOne(fmt.Sprint(i)) })
	}
	require.NoError(t, all.Wait())
	refusal := func() time.Duration {
		n.Plain()
		began := time.Now()
		err := makeOne("one more")
		require.Equal(t, codes.ResourceExhausted, status.Code(err), "%v", err)
		require.ErrorContains(t, err, fmt.Sprint("limit of ", limit, " ", what))
		return time.Since(began).Round(10 * time.Microsecond)
	}
	took, began := refusal(), time.Now()
	n.Restart()
	fmt.Printf("%d %s: the next is refused in %v; a restart takes %v\n", limit, what, took, time.Since(began).Round(time.Millisecond))
	refusal()
}

func launching(t *testing.T, n *podbed.Node, command *pb.Command) func(string) error {
	n.Start()
	_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: "f"}})
	require.NoError(t, err)
	return func(name string) error {
		_, err := pb.NewTaskServiceClient(n.Conn).LaunchTask(t.Context(), &pb.LaunchTaskRequest{FrameworkId: "f", Spec: &pb.TaskSpec{Id: name, Command: command}})
		return err
	}
}

func TestLimitOfLiveTasks(t *testing.T) {
	var files unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	if files.Max < 40_000 {
		t.Skipf("a full node needs a hard limit of 40,000 open files, and here it is %d", files.Max)
	}
	n := podbed.New(t)
	reach(t, n, 8192, "live tasks", launching(t, n, &pb.Command{Argv: []string{"sleep", "3600"}}))
}

func TestLimitOfEndedTasks(t *testing.T) {
	n := podbed.New(t)
	reach(t, n, 50_000, "ended tasks", launching(t, n, &pb.Command{Shell: "true", User: "nobody of that name"}))
}

func TestLimitOfPods(t *testing.T) {
	n := podbed.New(t)
	n.Start()
	onHost := &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{
		NamespaceOptions: &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Ipc: cri.NamespaceMode_NODE},
	}}
	reach(t, n, 4096, "pods", func(name string) error {
		_, err := cri.NewRuntimeServiceClient(n.Conn).RunPodSandbox(t.Context(),
			&cri.RunPodSandboxRequest{Config: &cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Name: name}, Linux: onHost}})
		return err
	})
}
