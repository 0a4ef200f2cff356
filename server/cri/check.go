package cri

import (
	"bytes"
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/server/model"
)

func known[E ~int32](value E, names map[int32]string) bool { return names[int32(value)] != "" }

func checkPod(config *pb.PodSandboxConfig) error {
	security := config.GetLinux().GetSecurityContext()
	options := security.GetNamespaceOptions()
	podOrNode := func(mode pb.NamespaceMode) bool { return mode == pb.NamespaceMode_POD || mode == pb.NamespaceMode_NODE }
	switch {
	case config.GetMetadata().GetName() == "":
		return invalid("the pod has no name in its metadata")
	case !podOrNode(options.GetNetwork()) || !podOrNode(options.GetIpc()):
		return invalid("a pod's network and IPC namespaces are either the POD's or the NODE's")
	case !podOrNode(options.GetPid()) && options.GetPid() != pb.NamespaceMode_CONTAINER:
		return invalid("a pod's PID namespace mode is POD, CONTAINER or NODE")
	case config.GetLogDirectory() != "" && !filepath.IsAbs(logDirectory(config)):
		return invalid("the log directory %.200q must be an absolute path", config.GetLogDirectory())
	case security.GetRunAsGroup() != nil && security.GetRunAsUser() == nil:
		return invalid("run_as_group needs run_as_user")
	}
	for _, port := range config.GetPortMappings() {
		if min(port.GetHostPort(), port.GetContainerPort()) < 0 || max(port.GetHostPort(), port.GetContainerPort()) > math.MaxUint16 ||
			!known(port.GetProtocol(), pb.Protocol_name) {
			return invalid("a port mapping needs ports from 0 to 65535, and a known protocol")
		}
	}
	return cmp.Or(model.CheckLabels(config.GetLabels()), checkUserNamespace(options))
}

func checkContainer(config *pb.ContainerConfig, pod *pb.PodSandboxConfig) error {
	security := config.GetLinux().GetSecurityContext()
	switch {
	case config.GetMetadata().GetName() == "":
		return invalid("the container has no name in its metadata")
	case config.GetImage().GetImage() == "":
		return invalid("the container has no image")
	case config.GetLogPath() != "" && !filepath.IsLocal(strings.TrimLeft(config.GetLogPath(), "/")):
		return invalid("the log path %.200q leaves the pod's log directory", config.GetLogPath())
	case !known(config.GetStopSignal(), pb.Signal_name):
		return invalid("the stop signal %d is not known to this release", config.GetStopSignal())
	case security.GetPrivileged() && !pod.GetLinux().GetSecurityContext().GetPrivileged():
		return invalid("a privileged container needs a privileged pod")
	}
	for _, variable := range config.GetEnvs() {
		// An OCI spec is JSON, which would change any other bytes.
		name := variable.GetKey()
		value := variable.GetValue()
		if name == "" || strings.ContainsAny(name, "=\x00") || !utf8.Valid(value) || bytes.IndexByte(value, 0) >= 0 {
			return invalid(`the environment variable %.80q needs a name without "=", and a value in UTF-8 without NUL; put other data in a file`, name)
		}
	}
	for _, mount := range config.GetMounts() {
		if len(mount.GetUidMappings())+len(mount.GetGidMappings()) > 0 {
			if err := checkIDMappings(mount.GetUidMappings(), mount.GetGidMappings()); err != nil {
				return err
			}
		}
		switch {
		case mount.GetImage().GetImage() != "" && !idsOf(mount).IsZero() && idsOf(mount) != usersOf(namespacesOf(pod)):
			return invalid("the image volume at %.200q has the ID mapping of its pod, and can have no other", mount.GetContainerPath())
		case mount.GetImage().GetImage() != "" && mount.GetHostPath() != "":
			return invalid("the mount at %.200q has both an image and a host path; set only one", mount.GetContainerPath())
		case mount.GetImage().GetImage() == "" && mount.GetImageSubPath() != "":
			return invalid("the mount at %.200q has a sub-path of an image, but no image", mount.GetContainerPath())
		case !known(mount.GetPropagation(), pb.MountPropagation_name):
			return invalid("the propagation of the mount at %.200q is not known to this release", mount.GetContainerPath())
		}
	}
	return cmp.Or(model.CheckLabels(config.GetLabels()), checkSecurity(security), checkNamespaces(security.GetNamespaceOptions(), namespacesOf(pod)))
}

func checkSecurity(security *pb.LinuxContainerSecurityContext) error {
	ids := append([]int64{security.GetRunAsUser().GetValue(), security.GetRunAsGroup().GetValue()}, security.GetSupplementalGroups()...)
	switch {
	case slices.Min(ids) < 0 || slices.Max(ids) > math.MaxInt32:
		return invalid("user and group IDs are from 0 to %d", math.MaxInt32)
	case security.GetRunAsUser() != nil && security.GetRunAsUsername() != "":
		return invalid("both run_as_user and run_as_username are set; set only one")
	case security.GetRunAsGroup() != nil && security.GetRunAsUser() == nil && security.GetRunAsUsername() == "":
		return invalid("run_as_group needs run_as_user or run_as_username")
	case !known(security.GetSupplementalGroupsPolicy(), pb.SupplementalGroupsPolicy_name):
		return invalid("the supplemental groups policy is not known to this release")
	}
	_, _, err := profiles(security)
	return err
}

// checkHugePagesKept refuses what OCI runtimes pass over in an update. The kubelet repeats the limits that a container has.
func checkHugePagesKept(now, change *pb.LinuxContainerResources) error {
	for _, limit := range change.GetHugepageLimits() {
		if !slices.ContainsFunc(now.GetHugepageLimits(), func(has *pb.HugepageLimit) bool { return proto.Equal(has, limit) }) {
			return invalid("the limit on huge pages of %.20q cannot be changed; make a new container", limit.GetPageSize())
		}
	}
	return nil
}

func checkNamespaces(own, pod *pb.NamespaceOption) error {
	follows := func(own, pod pb.NamespaceMode) bool { return own == pb.NamespaceMode_POD || own == pod }
	switch {
	case !follows(own.GetNetwork(), pod.GetNetwork()) || !follows(own.GetIpc(), pod.GetIpc()):
		return invalid("a container has its pod's network and IPC namespaces; set those modes on the pod")
	case !known(own.GetPid(), pb.NamespaceMode_name):
		return invalid("the PID namespace mode is not known to this release")
	case own.GetUsernsOptions() != nil && usersOf(own) != usersOf(pod):
		return invalid("a container has its pod's user namespace; set that on the pod")
	case own.GetPid() == pb.NamespaceMode_NODE && !usersOf(pod).IsZero():
		return invalid("a container with a user namespace cannot share the host's PID namespace")
	}
	return checkUserNamespace(own)
}
