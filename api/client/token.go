package client

import (
	"context"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
)

// NewToken returns a launch token that expires after life. The client binds it to the node's
// boot for the time of one call. To repeat the call yourself across a reboot, set its BootId.
func NewToken(life time.Duration) *pb.LaunchToken {
	return &pb.LaunchToken{Value: uuid.NewString(), ExpireTime: timestamppb.New(time.Now().Add(life))}
}

// launchRequest is that of a task or of a group.
type launchRequest interface {
	proto.Message
	GetToken() *pb.LaunchToken
}

// launch gives a request a token that is bound to the node's boot, and sends it. send
// repeats the request while the daemon is away, and says how often it reached one.
func (c *Client) launch(ctx context.Context, req launchRequest, send func(req any) (deliveries int, err error)) (err error) {
	bootID := c.bootID.Load()
	if bootID == nil {
		if bootID, err = c.fetchBootID(ctx); err != nil {
			return err
		}
	}
	deliveries, err := send(withToken(req, *bootID))
	if status.Code(err) != codes.FailedPrecondition || deliveries > 1 {
		return err
	}
	// The node may have rebooted before this launch. Its only delivery was refused, so nothing has run.
	if current, fetchErr := c.fetchBootID(ctx); fetchErr == nil && *current != *bootID {
		_, err = send(withToken(req, *current))
	}
	return err
}

func (c *Client) fetchBootID(ctx context.Context) (*string, error) {
	got, err := c.GetNode(ctx, &pb.GetNodeRequest{})
	if err != nil {
		return nil, err
	}
	bootID := got.GetNode().GetBootId()
	c.bootID.Store(&bootID)
	return &bootID, nil
}

// withToken changes a copy, since the caller may use its request for another launch.
func withToken(req launchRequest, bootID string) proto.Message {
	token := NewToken(DefaultPatience)
	if req.GetToken() != nil {
		token = proto.CloneOf(req.GetToken())
	}
	token.BootId = bootID
	bound := proto.Clone(req).ProtoReflect()
	bound.Set(bound.Descriptor().Fields().ByName("token"), protoreflect.ValueOfMessage(token.ProtoReflect()))
	return bound.Interface()
}
