//go:build linux

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

// The figures here are those of docs/reference/limits.md. The largest are reached in e2e/chaos.

func TestLabelsAndRequestsHaveLimits(t *testing.T) {
	n := newNode(t)
	labels := map[string]string{}
	for i := range 4096 {
		labels[fmt.Sprint(i)] = "x"
	}
	labelled := func(r *pb.LaunchTaskRequest) { r.Spec.Labels = labels }
	require.Len(t, n.launch("most", "true", labelled).GetSpec().GetLabels(), 4096)
	labels["one more"] = "x"
	_, err := n.try(request("more", "true", labelled))
	requireCode(t, err, codes.InvalidArgument, "4097 labels are over the limit of 4096")
	_, err = cri.NewRuntimeServiceClient(n.Conn).RunPodSandbox(n.Ctx,
		&cri.RunPodSandboxRequest{Config: &cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Name: "p"}, Labels: labels}})
	requireCode(t, err, codes.InvalidArgument, "4097 labels")
	_, err = n.try(request("huge", strings.Repeat("x", 4<<20)))
	requireCode(t, err, codes.ResourceExhausted, "4194304")
}

// fillUp opens as many streams as are allowed, wants the next refused, and another let in once they have left.
func (n node) fillUp(limit int, open func(context.Context) error) {
	n.t.Helper()
	ctx, leave := context.WithCancel(n.Ctx)
	defer leave()
	for range limit {
		require.NoError(n.t, open(ctx))
	}
	requireCode(n.t, open(ctx), codes.ResourceExhausted, fmt.Sprint("limit of ", limit))
	leave()
	n.until("there is room again", func() bool { return open(n.Ctx) == nil })
}

// admitted waits for a stream's headers, which a refusal lacks.
func admitted[T any](stream interface {
	Header() (metadata.MD, error)
	Recv() (*T, error)
}, err error,
) error {
	if err == nil {
		if headers, _ := stream.Header(); headers == nil {
			_, err = stream.Recv()
		}
	}
	return err
}

func TestStreamsHaveLimits(t *testing.T) {
	n := newNode(t)
	n.fillUp(32, func(ctx context.Context) error {
		return admitted[pb.SubscribeResponse](n.Subscribe(ctx, &pb.SubscribeRequest{}))
	})
	n.fillUp(32, func(ctx context.Context) error {
		return admitted[cri.ContainerEventResponse](cri.NewRuntimeServiceClient(n.Conn).GetContainerEvents(ctx, &cri.GetEventsRequest{}))
	})
	attach := &pb.AttachTaskRequest{Event: &pb.AttachTaskRequest_Start{Start: &pb.AttachStart{Task: client.Ref(n.launch("a", forever))}}}
	n.fillUp(512, func(ctx context.Context) error {
		stream, err := n.AttachTask(ctx)
		if err == nil {
			err = stream.Send(attach)
		}
		return admitted[pb.AttachTaskResponse](stream, err)
	})
}

func TestFrameworksHaveALimit(t *testing.T) {
	n := newNode(t)
	n.needNoSystemd()
	register := func(id int) error {
		_, err := n.RegisterFramework(n.Ctx, &pb.RegisterFrameworkRequest{Spec: &pb.FrameworkSpec{Id: fmt.Sprint(id), FailoverTimeout: durationpb.New(time.Hour)}})
		return err
	}
	for id := 1; id < 1024; id++ { // the default framework is one
		require.NoError(t, register(id))
	}
	requireCode(t, register(1024), codes.ResourceExhausted, "limit of 1024 frameworks")
	require.NoError(t, register(1), "one that is there may register again")
	require.NoError(t, n.teardown("1"))
	require.NoError(t, register(1024))
}

// needNoSystemd spares a large test a second run that would show nothing new.
func (n node) needNoSystemd() {
	if n.Driver == "systemd" {
		n.t.Skip("the driver plays no part in this")
	}
}
