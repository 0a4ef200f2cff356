package model

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/server/resources"
)

// Group is in the record of each member, and has none of its own. It was
// admitted if all its members have records, or any has started or ended; so no
// member's record goes while another member is live. Members has their incarnations.
type Group struct {
	ID      runtime.ID   `json:"id"`
	Members []runtime.ID `json:"members"`
	// DynamicUser is that of the members who have one. As a group ID it also opens the volumes to the others.
	DynamicUser runtime.UserID `json:"dynamicUser,omitempty"`
	Shared
}

// Shared is what a group's members have in common.
type Shared struct {
	CNI      bool                   `json:"cni,omitempty"`
	Hostname string                 `json:"hostname,omitempty"`
	Ports    []runtime.PortMapping  `json:"ports,omitempty"`
	Volumes  []runtime.SharedVolume `json:"volumes,omitempty"`
}

// SharedBy reads a group that has been checked.
func SharedBy(group *pb.TaskGroup) Shared {
	shared := Shared{CNI: group.GetNetwork() == pb.Network_NETWORK_CNI, Hostname: group.GetHostname(), Ports: portsOf(group)}
	for _, volume := range group.GetVolumes() {
		shared.Volumes = append(shared.Volumes, runtime.SharedVolume{Name: volume.GetName(), Target: volume.GetContainerPath()})
	}
	return shared
}

// view is the reverse of SharedBy.
func (s Shared) view() *pb.TaskGroup {
	group := &pb.TaskGroup{Hostname: s.Hostname}
	if s.CNI {
		group.Network = pb.Network_NETWORK_CNI
	}
	for _, port := range s.Ports {
		group.PortMappings = append(group.PortMappings, &pb.PortMapping{
			HostIp:        port.HostIP,
			HostPort:      uint32(port.HostPort),
			ContainerPort: uint32(port.ContainerPort),
			Protocol:      port.Protocol,
		})
	}
	for _, volume := range s.Volumes {
		group.Volumes = append(group.Volumes, &pb.SharedVolume{Name: volume.Name, ContainerPath: volume.Target})
	}
	return group
}

// GroupDir is the folder of the volumes of the task's group, beside its sandbox.
func (a Accepted) GroupDir() string {
	return filepath.Join(filepath.Dir(a.Sandbox), string(a.Group.ID))
}

// runtimeGroup translates the group for the runtime. It is nil for a task by itself.
func (a Accepted) runtimeGroup() *runtime.Group {
	g := a.Group
	if g == nil {
		return nil
	}
	return &runtime.Group{
		ID: g.ID, Dir: a.GroupDir(), Volumes: g.Volumes, GID: g.DynamicUser,
		Pod: runtime.Pod{Namespaces: runtime.Namespaces{HostNetwork: !g.CNI}, Hostname: cmp.Or(g.Hostname, string(g.ID)), Ports: g.Ports},
	}
}

// GroupFailure says how the task has failed, for which the rest of its group is killed. Otherwise it is empty.
func (t *Task) GroupFailure() string {
	if !t.Ended() || t.Superseded {
		return ""
	}
	state := t.Status().GetState()
	if state == pb.TaskState_TASK_FINISHED {
		return ""
	}
	return fmt.Sprintf("%q ended as %v", t.Spec.GetId(), state)
}

// CheckGroup is CheckLaunch for a group. It returns each member's requests.
func CheckGroup(group *pb.TaskGroup, token *pb.LaunchToken) ([]resources.List, error) {
	if count := len(group.GetTasks()); count == 0 || count > MaxGroupTasks {
		return nil, invalid("a group has 1 to %d tasks, not %d", MaxGroupTasks, count)
	} else if size := proto.Size(group); size > MaxSpecBytes {
		return nil, invalid("the group's spec is %d bytes, over the limit of %d; put large data in a file", size, MaxSpecBytes)
	}
	var requests []resources.List
	ids := map[string]bool{}
	for _, spec := range group.GetTasks() {
		request, err := CheckLaunch(spec, token)
		if c := spec.GetContainer(); c.GetNetwork() != pb.Network_NETWORK_UNSPECIFIED || len(c.GetPortMappings()) > 0 || c.GetHostname() != "" {
			err = invalid("the network, port mappings and host name are the group's; set them there")
		} else if ids[spec.GetId()] {
			err = invalid("another member has its ID")
		}
		if err != nil {
			return nil, OfMember(spec, err)
		}
		requests = append(requests, request)
		ids[spec.GetId()] = true
	}
	return requests, cmp.Or(checkNetwork(group), checkVolumes(group))
}

// OfMember says which of a group's tasks a refusal is about.
func OfMember(spec *pb.TaskSpec, err error) error {
	refusal := status.Convert(err).Proto()
	refusal.Message = fmt.Sprintf("the task %.255q of the group: %s", spec.GetId(), refusal.GetMessage())
	return status.ErrorProto(refusal)
}

var (
	volumeName = regexp.MustCompile(`^\w([\w.-]{0,62}\w)?$`)
	ownNames   = []string{runtime.Stdout, runtime.Stderr, logs.OldDir(runtime.Stdout), logs.OldDir(runtime.Stderr)}
)

func checkVolumes(group *pb.TaskGroup) error {
	if count := len(group.GetVolumes()); count == 0 {
		return nil
	} else if count > MaxGroupVolumes {
		return invalid("the group has %d volumes, over the limit of %d", count, MaxGroupVolumes)
	}
	taken := slices.Clone(ownNames)
	for _, volume := range group.GetVolumes() {
		name := volume.GetName()
		path := volume.GetContainerPath()
		switch {
		case !volumeName.MatchString(name):
			return invalid(`invalid volume name %.80q: use up to 64 letters, digits and "_", with "." and "-" only inside`, name)
		case slices.Contains(taken, strings.ToLower(name)):
			return invalid("the volume name %q is taken in the sandbox; choose another", name)
		case path != "" && (!filepath.IsAbs(path) || hasNUL(path)):
			return invalid("the container path %.200q of the volume %q must be absolute", path, name)
		}
		taken = append(taken, strings.ToLower(volume.GetName()))
	}
	for _, spec := range group.GetTasks() {
		if err := checkNamedVolumes(spec, taken); err != nil {
			return OfMember(spec, err)
		}
	}
	return nil
}
