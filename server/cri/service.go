// Package cri serves the Kubernetes Container Runtime Interface. It runs in taskletd.
//
// Its handlers validate a request, translate it and call. The agent makes, starts,
// stops and removes pods and containers. The runtime is called directly only for
// what changes no record: statistics, sessions and reopening a log. Lists and
// statuses are answered from a cache that the agent keeps up to date (cache.go),
// and that history.go fills with the pods of earlier boots.
package cri

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/server/agent"
)

// Runtime is a runtime that runs containers.
type Runtime interface {
	runtime.Runtime
	runtime.Containers
}

// Config describes a service.
type Config struct {
	// Agent must have been opened with Launch as its LaunchCRI, and Runtime as its Containers.
	Agent   *agent.Agent
	Runtime Runtime
	Images  *images.Store
	Version string
	// StreamAddress is where exec, attach and port-forward are served, once one is asked for.
	StreamAddress string
	// HistoryDir has a file for each pod and container, for the time after a reboot.
	HistoryDir string
	// KubeletStarts, if set, is called whenever a kubelet starts, and before its cAdvisor does.
	KubeletStarts func()
	// LabelAllPods gives an SELinux label even to the containers that ask for none.
	LabelAllPods bool
}

// Service is CRI's RuntimeService. CheckpointPod and RestorePod are Unimplemented.
type Service struct {
	pb.UnimplementedRuntimeServiceServer
	config   Config
	agent    *agent.Pods
	rt       Runtime
	sessions *sessions
	// plugins is nil without NRI. It is set before clients are served.
	plugins *plugins
	// ctx ends with Close.
	ctx    context.Context
	cancel context.CancelFunc

	// mu guards the rest, and all that changes in a pod or container. The agent
	// takes it under its own lock, so it is never held across I/O or a call of the agent.
	mu          sync.Mutex
	pods        map[runtime.ID]*pod
	containers  map[runtime.ID]*container
	subscribers map[chan *pb.ContainerEventResponse]bool
	history     historyWriter
	// newLevels has the SELinux levels of the pods that are being made.
	newLevels map[string]bool
}

// New returns a service that knows all the agent's pods and containers.
func New(config Config) *Service {
	s := &Service{
		config:      config,
		agent:       config.Agent.Pods,
		rt:          config.Runtime,
		pods:        map[runtime.ID]*pod{},
		containers:  map[runtime.ID]*container{},
		subscribers: map[chan *pb.ContainerEventResponse]bool{},
		newLevels:   map[string]bool{},
	}
	s.sessions = &sessions{Service: s}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.history.due = map[runtime.ID]bool{}
	s.removeHistoryDrafts()
	s.agent.Serve(frontend{s})
	s.restoreEarlierBoots()
	go s.showPodsAgain()
	return s
}

// Close ends the work in the background, and waits until history has been written.
// The agent and the server must have been stopped.
func (s *Service) Close() {
	s.cancel()
	if s.plugins != nil {
		s.plugins.nri.Stop()
	}
	s.history.done.Wait()
}

// Register adds CRI's two services to a server, and those that cAdvisor calls.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	pb.RegisterRuntimeServiceServer(server, s)
	pb.RegisterImageServiceServer(server, &imageService{store: s.config.Images, rt: s.rt})
	s.registerForCAdvisor(server)
}

// Version implements CRI.
func (s *Service) Version(context.Context, *pb.VersionRequest) (*pb.VersionResponse, error) {
	return &pb.VersionResponse{Version: "0.1.0", RuntimeName: "tasklet", RuntimeVersion: semantic(s.config.Version), RuntimeApiVersion: "v1"}, nil
}

// semantic gives an untagged build a version that the kubelet can parse, which it otherwise shows as Unknown.
func semantic(version string) string {
	if tagged().MatchString(version) {
		return version
	}
	return "0.0.0+" + cmp.Or(notInBuildName().ReplaceAllString(version, "-"), "unknown")
}

var (
	tagged         = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^v?\d+\.\d+`) })
	notInBuildName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^0-9A-Za-z-]`) })
)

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
			&pb.RuntimeHandler{Name: handler, Features: &pb.RuntimeHandlerFeatures{
				RecursiveReadOnlyMounts: features.RecursiveReadOnly, UserNamespaces: slices.Contains(features.UserNamespaces, handler),
			}})
	}
	return answer, nil
}

// RuntimeConfig implements CRI. The kubelet takes its cgroup driver from it, once, as it starts.
func (s *Service) RuntimeConfig(context.Context, *pb.RuntimeConfigRequest) (*pb.RuntimeConfigResponse, error) {
	if s.config.KubeletStarts != nil {
		s.config.KubeletStarts()
	}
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

// find takes an ID, or the beginning of only one. The caller must hold s.mu.
func find[T any](all map[runtime.ID]T, what, id string) (found T, err error) {
	if item, ok := all[runtime.ID(id)]; ok {
		return item, nil
	}
	matches := 0
	for key, item := range all {
		if id != "" && strings.HasPrefix(string(key), id) {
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
