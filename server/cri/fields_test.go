package cri_test

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
	"tasklet/server/servertest"
)

const (
	forPause   = "it is for a pause container, and a pod has none"
	noSELinux  = "this host has no SELinux; one that has applies it"
	imageHint  = "the image is found by its name or ID alone"
	superseded = "it counts only without the field that has replaced it"
)

// harmless has the fields, each with all beneath it, that neither reach the runtime nor are refused.
var harmless = map[string]string{
	"RunPodSandboxRequest.config.metadata.attempt":                                     "it only tells pods of one name apart",
	"RunPodSandboxRequest.config.labels":                                               "they are only shown and selected by",
	"RunPodSandboxRequest.config.linux.overhead":                                       "the kubelet sets the limits of the pod's cgroup",
	"RunPodSandboxRequest.config.linux.resources":                                      "the kubelet sets the limits of the pod's cgroup",
	"RunPodSandboxRequest.config.linux.security_context.readonly_rootfs":               forPause,
	"RunPodSandboxRequest.config.linux.security_context.run_as_user":                   forPause,
	"RunPodSandboxRequest.config.linux.security_context.supplemental_groups":           forPause,
	"RunPodSandboxRequest.config.linux.security_context.supplemental_groups_policy":    forPause,
	"RunPodSandboxRequest.config.linux.security_context.seccomp":                       forPause,
	"RunPodSandboxRequest.config.linux.security_context.seccomp_profile_path":          forPause,
	"RunPodSandboxRequest.config.linux.security_context.apparmor":                      forPause,
	"RunPodSandboxRequest.config.linux.security_context.privileged":                    "it only allows privileged containers",
	"RunPodSandboxRequest.config.linux.security_context.selinux_options":               noSELinux,
	"RunPodSandboxRequest.config.linux.security_context.namespace_options.pid":         "each container's own mode decides",
	"RunPodSandboxRequest.config.linux.security_context.namespace_options.target_id":   "it is for a container",
	"RunPodSandboxRequest.config.windows.security_context.run_as_username":             forPause,
	"RunPodSandboxRequest.config.windows.security_context.namespace_options":           "NODE is applied, and any other mode means the pod has its own",
	"CreateContainerRequest.sandbox_config":                                            "it repeats the pod's, which is on record",
	"CreateContainerRequest.config.metadata.attempt":                                   "it only tells containers of one name apart",
	"CreateContainerRequest.config.labels":                                             "they are only shown and selected by",
	"CreateContainerRequest.config.annotations":                                        "they are only shown, but for those of CDI",
	"CreateContainerRequest.config.stdin_once":                                         "attaching reads it from the record",
	"CreateContainerRequest.config.image.annotations":                                  imageHint,
	"CreateContainerRequest.config.image.user_specified_image":                         imageHint,
	"CreateContainerRequest.config.image.runtime_handler":                              imageHint,
	"CreateContainerRequest.config.image.image_ref":                                    imageHint,
	"CreateContainerRequest.config.mounts.image.annotations":                           imageHint,
	"CreateContainerRequest.config.mounts.image.user_specified_image":                  imageHint,
	"CreateContainerRequest.config.mounts.image.runtime_handler":                       imageHint,
	"CreateContainerRequest.config.mounts.image.image_ref":                             imageHint,
	"CreateContainerRequest.config.linux.security_context.selinux_options":             noSELinux,
	"CreateContainerRequest.config.linux.security_context.seccomp_profile_path":        superseded,
	"CreateContainerRequest.config.linux.security_context.apparmor_profile":            superseded,
	"CreateContainerRequest.config.linux.security_context.namespace_options.target_id": "it counts only in the mode TARGET",
	"UpdateContainerResourcesRequest.annotations":                                      "they are for experiments of other runtimes",
	"UpdateContainerResourcesRequest.linux.oom_score_adj":                              "the kubelet sends it with each resize, and containerd passes over it too",
}

// argumentsOf has the fields of each call. The handlers use all but those with a comment.
var argumentsOf = map[string]string{
	"Attach":                    "container_id stdin tty stdout stderr",
	"CheckpointContainer":       "container_id location timeout",
	"CheckpointPod":             "pod_sandbox_id output_path container_ids options", // The call is Unimplemented.
	"ContainerStats":            "container_id",
	"ContainerStatus":           "container_id verbose",
	"CreateContainer":           "pod_sandbox_id config sandbox_config",
	"Exec":                      "container_id cmd tty stdin stdout stderr",
	"ExecSync":                  "container_id cmd timeout",
	"ImageStatus":               "image verbose",
	"ListContainerStats":        "filter",
	"ListContainers":            "filter",
	"ListImages":                "filter",
	"ListPodSandbox":            "filter",
	"ListPodSandboxStats":       "filter",
	"PodSandboxStats":           "pod_sandbox_id",
	"PodSandboxStatus":          "pod_sandbox_id verbose",
	"PortForward":               "pod_sandbox_id port",
	"PullImage":                 "image auth sandbox_config", // An image is the same for every pod.
	"RemoveContainer":           "container_id",
	"RemoveImage":               "image",
	"RemovePodSandbox":          "pod_sandbox_id",
	"ReopenContainerLog":        "container_id",
	"RestorePod":                "checkpoint_path config runtime_handler options container_configs", // The call is Unimplemented.
	"RunPodSandbox":             "config runtime_handler",
	"StartContainer":            "container_id",
	"Status":                    "verbose", // There is no more to tell.
	"StopContainer":             "container_id timeout",
	"StopPodSandbox":            "pod_sandbox_id",
	"StreamContainerStats":      "filter",
	"StreamContainers":          "filter",
	"StreamImages":              "filter",
	"StreamPodSandboxStats":     "filter",
	"StreamPodSandboxes":        "filter",
	"UpdateContainerResources":  "container_id linux windows annotations",
	"UpdatePodSandboxResources": "pod_sandbox_id overhead resources", // The pod's cgroup is the kubelet's.
	"UpdateRuntimeConfig":       "runtime_config",                    // The CNI network names its own range.
	"Version":                   "version",                           // There is only one.
}

// scene is the requests that take a container through its life.
type scene struct {
	pod       *pb.RunPodSandboxRequest
	container *pb.CreateContainerRequest
	update    *pb.UpdateContainerResourcesRequest
}

func (s scene) requests() []proto.Message { return []proto.Message{s.pod, s.container, s.update} }

// newScene sets what other fields need in order to mean anything.
func newScene() scene {
	return scene{
		pod: servertest.Text(&pb.RunPodSandboxRequest{}, `config {
			metadata {name: "p"} log_directory: "/logs" port_mappings {host_port: 31000 container_port: 80}
			linux {security_context {privileged: true namespace_options {pid: CONTAINER}}}}`),
		container: servertest.Text(&pb.CreateContainerRequest{}, `config {
			metadata {name: "c"} image {image: "app"} command: "sleep" log_path: "log" envs {key: "A"}
			mounts {host_path: "/from" container_path: "/to"} devices {host_path: "/dev/a"}
			linux {security_context {run_as_user {} namespace_options {pid: CONTAINER}
				seccomp {profile_type: Localhost localhost_ref: "/p"} apparmor {profile_type: Localhost localhost_ref: "p"}}}}`),
		update: &pb.UpdateContainerResourcesRequest{},
	}
}

// play returns all that the runtime was told, or an error.
func (s scene) play(t *testing.T, n *servertest.Node) (string, error) {
	pod, err := n.CRI.RunPodSandbox(n.Ctx, s.pod)
	if err != nil {
		return "", err
	}
	podID := pod.GetPodSandboxId()
	defer func() {
		_, err := n.CRI.RemovePodSandbox(n.Ctx, &pb.RemovePodSandboxRequest{PodSandboxId: podID})
		require.NoError(t, err)
	}()
	s.container.PodSandboxId += podID
	container, err := n.CRI.CreateContainer(n.Ctx, s.container)
	if err != nil {
		return "", err
	}
	id := container.GetContainerId()
	if _, err := n.CRI.StartContainer(n.Ctx, &pb.StartContainerRequest{ContainerId: id}); err != nil {
		return "", err
	}
	s.update.ContainerId += id
	if _, err := n.CRI.UpdateContainerResources(n.Ctx, s.update); err != nil {
		return "", err
	}
	runs := n.Host.Runs()
	launch := runs[len(runs)-1]
	text, err := json.Marshal([]any{
		n.Host.Pod(runtime.ID(podID)), launch.Argv, launch.Env, launch.User, launch.Limits, launch.Console, launch.Container, n.Host.Limits(runtime.ID(id)),
	})
	require.NoError(t, err)
	return strings.NewReplacer(podID, "POD", id, "CONTAINER").Replace(string(text)), nil
}

type fieldPath []protoreflect.FieldDescriptor

func (p fieldPath) String() string {
	names := []string{string(p[0].ContainingMessage().Name())}
	for _, field := range p {
		names = append(names, string(field.Name()))
	}
	return strings.Join(names, ".")
}

// leaves lists the paths to each field that is not a message.
func leaves(message protoreflect.MessageDescriptor, above fieldPath) (paths []fieldPath) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		path := append(slices.Clone(above), field)
		if field.Message() == nil || field.IsMap() {
			paths = append(paths, path)
		} else {
			paths = append(paths, leaves(field.Message(), path)...)
		}
	}
	return paths
}

// change gives a field another value. Of a list of messages it changes the first.
func change(message protoreflect.Message, path fieldPath) {
	field := path[0]
	switch {
	case field.IsMap():
		message.Mutable(field).Map().Set(protoreflect.ValueOfString("x").MapKey(), protoreflect.ValueOfString("x"))
	case len(path) > 1 && field.IsList():
		list := message.Mutable(field).List()
		if list.Len() == 0 {
			list.AppendMutable()
		}
		change(list.Get(0).Message(), path[1:])
	case len(path) > 1:
		change(message.Mutable(field).Message(), path[1:])
	case field.IsList():
		list := message.Mutable(field).List()
		list.Append(other(field, list.NewElement()))
	default:
		message.Set(field, other(field, message.Get(field)))
	}
}

func other(field protoreflect.FieldDescriptor, value protoreflect.Value) protoreflect.Value {
	switch v := value.Interface().(type) {
	case bool:
		return protoreflect.ValueOfBool(!v)
	case string:
		return protoreflect.ValueOfString(v + "x")
	case []byte:
		return protoreflect.ValueOfBytes([]byte("x"))
	case protoreflect.EnumNumber:
		values := field.Enum().Values()
		return protoreflect.ValueOfEnum(values.Get((values.ByNumber(v).Index() + 1) % values.Len()).Number())
	case int32:
		return protoreflect.ValueOfInt32(v + 2)
	case uint32:
		return protoreflect.ValueOfUint32(v + 2)
	case int64:
		return protoreflect.ValueOfInt64(v + 2)
	default:
		return protoreflect.ValueOfUint64(value.Uint() + 2)
	}
}

// excuse finds the entry of harmless that covers a field.
func excuse(path fieldPath) (entry string, found bool) {
	for entry := range harmless {
		if strings.HasPrefix(path.String()+".", entry+".") {
			return entry, true
		}
	}
	return "", false
}

func TestEachSettingIsAppliedRefusedOrHarmless(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := servertest.NewNode(t).Start()
		n.AddImage("app")
		usual, err := newScene().play(t, n)
		require.NoError(t, err)
		unused := maps.Clone(harmless)
		for i, request := range newScene().requests() {
			for _, path := range leaves(request.ProtoReflect().Descriptor(), nil) {
				if entry, found := excuse(path); found {
					delete(unused, entry)
					continue
				}
				s := newScene()
				change(s.requests()[i].ProtoReflect(), path)
				told, err := s.play(t, n)
				if err != nil {
					assert.Contains(t, []codes.Code{codes.InvalidArgument, codes.NotFound}, status.Code(err), "%s: %v", path, err)
				} else if told == usual {
					t.Errorf("%s is passed over", path)
				}
			}
		}
		require.Empty(t, unused, "CRI has no such fields")
	})
}

// A new release of CRI fails this test until someone has looked at what it adds.
func TestEachArgumentIsKnown(t *testing.T) {
	services := (&pb.VersionRequest{}).ProtoReflect().Descriptor().ParentFile().Services()
	found := map[string]string{}
	for i := range services.Len() {
		methods := services.Get(i).Methods()
		for j := range methods.Len() {
			request := methods.Get(j).Input()
			var names []string
			for k := range request.Fields().Len() {
				names = append(names, string(request.Fields().Get(k).Name()))
			}
			if len(names) > 0 {
				found[string(methods.Get(j).Name())] = strings.Join(names, " ")
			}
		}
	}
	require.Equal(t, argumentsOf, found)
}
