// Package taskapi serves tasklet.v1 from an agent and an image store. It runs in
// taskletd. Its handlers check what a remote caller may do, translate and call; they
// touch no task and no file themselves.
package taskapi

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/runtime/logs"
	"tasklet/server/agent"
	"tasklet/server/intake"
)

const windowBytes = 1 << 20

// NewServer returns a server of the Task API, with health and reflection.
func NewServer(a *agent.Agent, store *images.Store, options ...grpc.ServerOption) *intake.Server {
	// Fixed windows spare each call a ping, and standing workers the growth of a stack.
	tuning := []grpc.ServerOption{grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(windowBytes), grpc.NumStreamWorkers(2)}
	server := intake.NewServer(append(tuning, options...)...)
	pb.RegisterTaskServiceServer(server, &service{agent: a})
	pb.RegisterImageServiceServer(server, &imageService{store: store})
	pb.RegisterVolumeServiceServer(server, &volumeService{volumes: a.Volumes})
	pb.RegisterMesosServiceServer(server, &mesosService{agent: a})
	checks := health.NewServer()
	checks.SetServingStatus(pb.TaskService_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	healthpb.RegisterHealthServer(server, checks)
	reflection.Register(server)
	return server
}

type service struct {
	pb.UnimplementedTaskServiceServer
	agent *agent.Agent
}

func (s *service) GetNode(context.Context, *pb.GetNodeRequest) (*pb.GetNodeResponse, error) {
	return &pb.GetNodeResponse{Node: s.agent.Node()}, nil
}

func (s *service) DrainNode(_ context.Context, req *pb.DrainNodeRequest) (*pb.DrainNodeResponse, error) {
	err := s.agent.Maintenance.Drain(req)
	return &pb.DrainNodeResponse{Node: s.agent.Node()}, err
}

func (s *service) ReactivateNode(context.Context, *pb.ReactivateNodeRequest) (*pb.ReactivateNodeResponse, error) {
	err := s.agent.Maintenance.Reactivate()
	return &pb.ReactivateNodeResponse{Node: s.agent.Node()}, err
}

func (s *service) RegisterFramework(_ context.Context, req *pb.RegisterFrameworkRequest) (*pb.RegisterFrameworkResponse, error) {
	framework, err := s.agent.Frameworks.Register(req.GetSpec(), req.GetReuseId())
	return &pb.RegisterFrameworkResponse{Framework: framework}, err
}

func (s *service) UpdateFramework(_ context.Context, req *pb.UpdateFrameworkRequest) (*pb.UpdateFrameworkResponse, error) {
	framework, err := s.agent.Frameworks.Update(req.GetSpec())
	return &pb.UpdateFrameworkResponse{Framework: framework}, err
}

func (s *service) ListFrameworks(context.Context, *pb.ListFrameworksRequest) (*pb.ListFrameworksResponse, error) {
	return &pb.ListFrameworksResponse{Frameworks: s.agent.Frameworks.List()}, nil
}

func (s *service) TeardownFramework(ctx context.Context, req *pb.TeardownFrameworkRequest) (*pb.TeardownFrameworkResponse, error) {
	return &pb.TeardownFrameworkResponse{}, s.agent.Frameworks.Teardown(ctx, req.GetFrameworkId())
}

func (s *service) LaunchTask(ctx context.Context, req *pb.LaunchTaskRequest) (*pb.LaunchTaskResponse, error) {
	return s.agent.Tasks.Launch(ctx, req)
}

func (s *service) LaunchTaskGroup(ctx context.Context, req *pb.LaunchTaskGroupRequest) (*pb.LaunchTaskGroupResponse, error) {
	tasks, err := s.agent.Tasks.LaunchGroup(ctx, req)
	return &pb.LaunchTaskGroupResponse{Tasks: tasks}, err
}

func (s *service) RestartTask(_ context.Context, req *pb.RestartTaskRequest) (*pb.RestartTaskResponse, error) {
	task, err := s.agent.Restarts.Restart(req)
	return &pb.RestartTaskResponse{Task: task}, err
}

func (s *service) ReplaceTask(_ context.Context, req *pb.ReplaceTaskRequest) (*pb.ReplaceTaskResponse, error) {
	return s.agent.Restarts.Replace(req)
}

func (s *service) SignalTask(ctx context.Context, req *pb.SignalTaskRequest) (*pb.SignalTaskResponse, error) {
	return &pb.SignalTaskResponse{}, s.agent.Tasks.Signal(ctx, req)
}

func (s *service) UpdateTaskResources(_ context.Context, req *pb.UpdateTaskResourcesRequest) (*pb.UpdateTaskResourcesResponse, error) {
	task, err := s.agent.Tasks.UpdateResources(req)
	return &pb.UpdateTaskResourcesResponse{Task: task}, err
}

func (s *service) KillTask(_ context.Context, req *pb.KillTaskRequest) (*pb.KillTaskResponse, error) {
	task, err := s.agent.Tasks.Kill(req.GetTask(), req.GetKillPolicy())
	return &pb.KillTaskResponse{Task: task}, err
}

func (s *service) GetTask(_ context.Context, req *pb.GetTaskRequest) (*pb.GetTaskResponse, error) {
	task, err := s.agent.Tasks.Get(req.GetTask())
	return &pb.GetTaskResponse{Task: task}, err
}

func (s *service) ListTasks(_ context.Context, req *pb.ListTasksRequest) (*pb.ListTasksResponse, error) {
	return s.agent.Tasks.List(req)
}

func (s *service) WaitTask(ctx context.Context, req *pb.WaitTaskRequest) (*pb.WaitTaskResponse, error) {
	task, err := s.agent.Tasks.Wait(ctx, req.GetTask())
	return &pb.WaitTaskResponse{Task: task}, err
}

func (s *service) GetTaskStats(ctx context.Context, req *pb.GetTaskStatsRequest) (*pb.GetTaskStatsResponse, error) {
	stats, err := s.agent.Tasks.Stats(ctx, req.GetTask())
	return &pb.GetTaskStatsResponse{Stats: stats}, err
}

func (s *service) ListTaskStats(ctx context.Context, req *pb.ListTaskStatsRequest) (*pb.ListTaskStatsResponse, error) {
	return &pb.ListTaskStatsResponse{Entries: s.agent.ListStats(ctx, req.GetFrameworkId())}, nil
}

var outputStreams = map[string]pb.OutputStream{
	runtime.Stdout: pb.OutputStream_OUTPUT_STREAM_STDOUT,
	runtime.Stderr: pb.OutputStream_OUTPUT_STREAM_STDERR,
}

var gapCauses = map[logs.Cause]pb.GapCause{
	logs.Rotated:   pb.GapCause_GAP_CAUSE_ROTATED,
	logs.Truncated: pb.GapCause_GAP_CAUSE_TRUNCATED,
	logs.Removed:   pb.GapCause_GAP_CAUSE_REMOVED,
	logs.Dropped:   pb.GapCause_GAP_CAUSE_DROPPED,
}

func outputOf(chunk logs.Chunk) *pb.ReadLogsResponse {
	output := &pb.ReadLogsResponse{Stream: outputStreams[chunk.File], Offset: uint64(chunk.Offset), Data: chunk.Data}
	if cause, isGap := gapCauses[chunk.Gap.Cause]; isGap {
		output.Gap = &pb.Gap{Cause: cause, Bytes: uint64(chunk.Gap.Bytes)}
	}
	return output
}

func (s *service) ReadLogs(req *pb.ReadLogsRequest, stream pb.TaskService_ReadLogsServer) error {
	return s.agent.Sessions.Logs(stream.Context(), req, func(chunk logs.Chunk) error {
		output := outputOf(chunk)
		if !chunk.Time.IsZero() {
			output.Time = timestamppb.New(chunk.Time)
		}
		return stream.Send(output)
	})
}

func (s *service) Subscribe(req *pb.SubscribeRequest, stream pb.TaskService_SubscribeServer) error {
	subscription, err := s.agent.Updates.Subscribe(req)
	if err != nil {
		return err
	}
	defer subscription.Close()
	for err = stream.SendHeader(nil); err == nil; {
		var event *pb.SubscribeResponse
		if event, err = subscription.Next(stream.Context()); err == nil {
			err = stream.Send(event)
		}
	}
	return err
}

func (s *service) Acknowledge(_ context.Context, req *pb.AcknowledgeRequest) (*pb.AcknowledgeResponse, error) {
	return &pb.AcknowledgeResponse{}, s.agent.Updates.Acknowledge(req.GetFrameworkId(), req.GetTaskId(), req.GetUuid())
}

func (s *service) Reconcile(_ context.Context, req *pb.ReconcileRequest) (*pb.ReconcileResponse, error) {
	updates, err := s.agent.Updates.Reconcile(req.GetFrameworkId(), req.GetTaskIds())
	return &pb.ReconcileResponse{Updates: updates}, err
}
