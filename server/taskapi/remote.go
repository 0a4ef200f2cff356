package taskapi

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionalphapb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"tasklet/api/mtls"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/images"
	"tasklet/server/agent"
	"tasklet/server/intake"
	"tasklet/server/policy"
)

// NewRemoteServer is NewServer for a listener of package mtls. With a nil policy, no client is limited.
func NewRemoteServer(a *agent.Agent, store *images.Store, p *policy.Policy) *intake.Server {
	options := []grpc.ServerOption{grpc.Creds(mtls.ServerCredentials())}
	if p != nil {
		g := guard{agent: a, policy: *p}
		options = append(options, grpc.ChainUnaryInterceptor(g.unary), grpc.ChainStreamInterceptor(g.stream))
	}
	return NewServer(a, store, options...)
}

// A stream's handler begins before any request is read, so a limited client is refused all but these.
var (
	// openStreams tell nothing of any framework.
	openStreams = []string{
		healthpb.Health_Watch_FullMethodName,
		reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName,
		reflectionalphapb.ServerReflection_ServerReflectionInfo_FullMethodName,
	}
	// checkedStreams do nothing until they have a request, which is then authorized.
	checkedStreams = []string{
		pb.TaskService_ReadLogs_FullMethodName,
		pb.TaskService_ExecTask_FullMethodName,
		pb.TaskService_AttachTask_FullMethodName,
		pb.TaskService_JoinSession_FullMethodName,
		pb.TaskService_CopyFromTask_FullMethodName,
		pb.TaskService_CopyToTask_FullMethodName,
		pb.TaskService_Subscribe_FullMethodName,
		pb.ImageService_PullImage_FullMethodName,
	}
)

// guard puts the policy in front of every call.
type guard struct {
	agent  *agent.Agent
	policy policy.Policy
}

func (g guard) callerOf(ctx context.Context, method string) caller {
	name := mtls.ClientName(ctx)
	return caller{name: name, grant: g.policy.Client(name), method: method, agent: g.agent}
}

func (g guard) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	c := g.callerOf(ctx, info.FullMethod)
	if c.grant.Unlimited {
		return handler(ctx, request)
	}
	if err := c.authorize(request); err != nil {
		return nil, err
	}
	response, err := handler(ctx, request)
	if err == nil {
		c.filter(response)
	}
	return response, err
}

func (g guard) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	switch c := g.callerOf(stream.Context(), info.FullMethod); {
	case c.grant.Unlimited || slices.Contains(openStreams, info.FullMethod):
		return handler(service, stream)
	case slices.Contains(checkedStreams, info.FullMethod):
		return handler(service, checkedStream{stream, c})
	default:
		return c.denyMethod()
	}
}

type checkedStream struct {
	grpc.ServerStream
	caller caller
}

func (s checkedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	return s.caller.authorize(request)
}
