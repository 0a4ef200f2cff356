// Package cri serves the Kubernetes Container Runtime Interface. A container is
// a task of the agent's, and a pod a unit that holds namespaces. What is in
// memory here is only an index of their records.
package cri

import (
	"context"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/runtime/wait"
	"tasklet/server/agent"
	"tasklet/server/rpcerror"
)

// Runtime is a runtime that runs containers.
type Runtime interface {
	runtime.Runtime
	runtime.Containers
}

// Config describes a service.
type Config struct {
	// Agent must have been opened with Launch as its LaunchCRI.
	Agent   *agent.Agent
	Runtime Runtime
	Images  *images.Store
	Version string
	// StreamAddress is where exec, attach and port-forward are served, once one is asked for.
	StreamAddress string
}

// Service is CRI's RuntimeService. Checkpoint and restore are Unimplemented.
type Service struct {
	pb.UnimplementedRuntimeServiceServer
	config   Config
	agent    *agent.Agent
	rt       Runtime
	sessions *sessions
	// turns orders the slow calls on one pod or container.
	turns wait.Turns[runtime.ID]

	// mu guards the rest, and all that changes in a pod or container. It is never
	// held across I/O or a call of the agent.
	mu          sync.Mutex
	pods        map[runtime.ID]*pod
	podsByName  map[podName]*pod
	containers  map[runtime.ID]*container
	subscribers map[chan *pb.ContainerEventResponse]bool
}

// New returns a service that knows all the agent's pods and containers.
func New(config Config) *Service {
	s := &Service{
		config: config, agent: config.Agent, rt: config.Runtime,
		pods: map[runtime.ID]*pod{}, podsByName: map[podName]*pod{}, containers: map[runtime.ID]*container{},
		subscribers: map[chan *pb.ContainerEventResponse]bool{},
	}
	s.sessions = &sessions{Service: s}
	s.agent.WatchCRI(s.restorePods, s.observe)
	s.resumePods()
	return s
}

// Register adds CRI's two services to a server.
func (s *Service) Register(server *grpc.Server) {
	pb.RegisterRuntimeServiceServer(server, s)
	pb.RegisterImageServiceServer(server, &imageService{store: s.config.Images, rt: s.rt})
}

// Version implements CRI.
func (s *Service) Version(context.Context, *pb.VersionRequest) (*pb.VersionResponse, error) {
	return &pb.VersionResponse{Version: "0.1.0", RuntimeName: "tasklet", RuntimeVersion: s.config.Version, RuntimeApiVersion: "v1"}, nil
}

// Status implements CRI.
func (s *Service) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	features := s.rt.Features()
	condition := func(kind, reason string, missing error) *pb.RuntimeCondition {
		if missing == nil {
			return &pb.RuntimeCondition{Type: kind, Status: true}
		}
		return &pb.RuntimeCondition{Type: kind, Reason: reason, Message: strings.ToValidUTF8(missing.Error(), "?")}
	}
	answer := &pb.StatusResponse{
		Status: &pb.RuntimeStatus{Conditions: []*pb.RuntimeCondition{
			condition(pb.RuntimeReady, "NoOCIRuntime", features.NoRuntime),
			condition(pb.NetworkReady, "NetworkPluginNotReady", features.NoNetwork),
		}},
		Features: &pb.RuntimeFeatures{SupplementalGroupsPolicy: true, MountOptions: true},
	}
	for _, handler := range features.Handlers {
		answer.RuntimeHandlers = append(answer.RuntimeHandlers,
			&pb.RuntimeHandler{Name: handler, Features: &pb.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: features.RecursiveReadOnly}})
	}
	return answer, nil
}

// RuntimeConfig implements CRI. The kubelet takes its cgroup driver from it.
func (s *Service) RuntimeConfig(context.Context, *pb.RuntimeConfigRequest) (*pb.RuntimeConfigResponse, error) {
	driver := pb.CgroupDriver_CGROUPFS
	if s.rt.Info().Driver == "systemd" {
		driver = pb.CgroupDriver_SYSTEMD
	}
	return &pb.RuntimeConfigResponse{Linux: &pb.LinuxRuntimeConfiguration{CgroupDriver: driver}}, nil
}

// UpdateRuntimeConfig implements CRI. It only tells of the node's pod range,
// which is for the CNI network's own configuration to name.
func (*Service) UpdateRuntimeConfig(context.Context, *pb.UpdateRuntimeConfigRequest) (*pb.UpdateRuntimeConfigResponse, error) {
	return &pb.UpdateRuntimeConfigResponse{}, nil
}

// workTimeout bounds work whose caller has left. It is twice the kubelet's patience.
const workTimeout = 4 * time.Minute

// outlast runs work to its end, even if the caller leaves.
func outlast(ctx context.Context, work func(context.Context) error) error {
	result := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), workTimeout)
		defer cancel()
		result <- work(ctx)
	}()
	select {
	case err := <-result:
		return rpcerror.From(err)
	case <-ctx.Done():
		return rpcerror.From(ctx.Err())
	}
}

// making is the first call for a pod or container, which a repeated one joins.
type making struct {
	done chan struct{}
	// refusal is set before done is closed.
	refusal error
}

func alreadyMade() *making {
	m := &making{done: make(chan struct{})}
	close(m.done)
	return m
}

func (m *making) await(ctx context.Context, stage string) error {
	select {
	case <-m.done:
		return rpcerror.From(m.refusal)
	case <-ctx.Done():
		return status.Errorf(status.FromContextError(ctx.Err()).Code(), "still %s; the work goes on, and the same call again joins it", stage)
	}
}

// find takes an ID, or the beginning of only one. It needs s.mu.
func find[T interface{ shown() bool }](all map[runtime.ID]T, what, id string) (found T, err error) {
	if item, ok := all[runtime.ID(id)]; ok && item.shown() {
		return item, nil
	}
	matches := 0
	for key, item := range all {
		if id != "" && strings.HasPrefix(string(key), id) && item.shown() {
			found = item
			matches++
		}
	}
	var none T
	switch matches {
	case 1:
		return found, nil
	case 0:
		return none, status.Errorf(codes.NotFound, "%s %.80q not found", what, id)
	default:
		return none, status.Errorf(codes.InvalidArgument, "%d IDs of %ss begin with %q; give more of it", matches, what, id)
	}
}

func (s *Service) pod(id string) (*pod, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return find(s.pods, "pod", id)
}

func (s *Service) container(id string) (*container, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return find(s.containers, "container", id)
}

// unlessGone is for the calls to which a thing that is not there is success.
func unlessGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
