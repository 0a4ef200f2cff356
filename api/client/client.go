// Package client is the Go client of the Task API. It runs in taskctl, tasklet-mesos and users' own
// programs, and touches only the daemon's endpoint and a TLS folder. docs/reference/api.md says how to import
// it.
//
// Its calls ride out a restart of the daemon: each is repeated until it is answered, and a launch
// carries a token, so that the task runs once however often it is sent.
package client

import (
	"cmp"
	"context"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	pb "tasklet/api/tasklet/v1"
)

const (
	// DefaultPatience is also the life of the tokens that the client makes. The
	// node keeps an ended task's record for that long.
	DefaultPatience = 30 * time.Second

	maxResponseBytes = 64 << 20
	// windowBytes is gRPC's flow-control window. With a fixed one, gRPC does not send pings to
	// estimate the bandwidth.
	windowBytes = 1 << 20
)

// Options tune a Client. The zero value is fine.
type Options struct {
	// Patience is how long a call waits for a daemon that is away. Zero means
	// DefaultPatience.
	Patience time.Duration
	// FirstPatience replaces it until the daemon has been reached once.
	FirstPatience time.Duration
	// TLSDir has ca.crt, tls.crt and tls.key. A TCP endpoint needs it.
	TLSDir string
	// Dial connects to the daemon in another way, such as through a tunnel. The
	// endpoint and TLSDir are then not read.
	Dial func(context.Context) (net.Conn, error)
}

// Client has every RPC of the Task API. Unary calls are repeated. For streams
// that resume, use Updates and Logs in place of Subscribe and ReadLogs.
type Client struct {
	pb.TaskServiceClient
	// Images has the RPCs for images. Pull and Import wrap its streams.
	Images  pb.ImageServiceClient
	Volumes pb.VolumeServiceClient
	// Mesos has the RPCs that are for tasklet-mesos.
	Mesos   pb.MesosServiceClient
	conn    *grpc.ClientConn
	options Options
	reached atomic.Bool
	// bootID is the node's, as it was last told. It is nil before the first launch.
	bootID atomic.Pointer[string]
}

// New makes a client for tcp://HOST:PORT, or for an endpoint that Address takes.
// It connects on first use.
func New(endpoint string, options Options) (*Client, error) {
	connect, err := newDialer(endpoint, options)
	if err != nil {
		return nil, err
	}
	options.Patience = cmp.Or(options.Patience, DefaultPatience)
	options.FirstPatience = cmp.Or(options.FirstPatience, options.Patience)
	c := &Client{options: options}
	conn, err := grpc.NewClient("passthrough:///localhost",
		// A dialer, since as part of a target the path would be read as a URL.
		grpc.WithContextDialer(connect),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // TLS is the dialer's business
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: minPause, Multiplier: 1.3, Jitter: 0.2, MaxDelay: maxPause},
			MinConnectTimeout: DefaultPatience,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes)),
		grpc.WithStaticStreamWindowSize(windowBytes), grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithUnaryInterceptor(c.intercept),
	)
	if err != nil {
		return nil, err
	}
	c.conn = conn
	c.TaskServiceClient = pb.NewTaskServiceClient(conn)
	c.Images = pb.NewImageServiceClient(conn)
	c.Volumes = pb.NewVolumeServiceClient(conn)
	c.Mesos = pb.NewMesosServiceClient(conn)
	return c, nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Ref names exactly this incarnation of a task.
func Ref(task *pb.Task) *pb.TaskRef {
	return &pb.TaskRef{FrameworkId: task.GetFrameworkId(), TaskId: task.GetSpec().GetId(), Incarnation: task.GetIncarnation()}
}

// intercept makes each unary call repeatable, and repeats it while the daemon is away.
func (c *Client) intercept(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	send := func(req any) (deliveries int, err error) {
		var unrepeatable error
		err = c.retry(ctx, func(daemon *peer.Peer) error {
			err := invoke(ctx, method, req, reply, conn, append([]grpc.CallOption{grpc.Peer(daemon)}, options...)...)
			if daemon.Addr != nil {
				deliveries++
			}
			if !isRepeatable(req) && daemon.Addr != nil {
				// The call reached the daemon, so it may have taken effect even if no answer
				// came. A second one could do harm, so the error is hidden from retry.
				unrepeatable = err
				err = nil
			}
			return err
		})
		return deliveries, cmp.Or(err, unrepeatable)
	}
	if request, ok := req.(launchRequest); ok && request.GetToken().GetBootId() == "" {
		return c.launch(ctx, request, send)
	}
	_, err := send(req)
	return err
}

func isRepeatable(req any) bool {
	switch r := req.(type) {
	case *pb.SignalTaskRequest:
		return false
	case *pb.RestartTaskRequest:
		return r.Restarts != nil
	}
	return true
}
