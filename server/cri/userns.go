package cri

import (
	"math"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
)

// usersOf is zero for the host's user namespace.
func usersOf(options *pb.NamespaceOption) runtime.IDMappings {
	return idMappings(options.GetUsernsOptions().GetUids(), options.GetUsernsOptions().GetGids())
}

func idsOf(mount *pb.Mount) runtime.IDMappings {
	return idMappings(mount.GetUidMappings(), mount.GetGidMappings())
}

// idMappings translates what checkIDMappings has accepted.
func idMappings(uids, gids []*pb.IDMapping) runtime.IDMappings {
	if len(uids) == 0 || len(gids) == 0 {
		return runtime.IDMappings{}
	}
	translate := func(m *pb.IDMapping) runtime.IDRange {
		return runtime.IDRange{Inside: m.GetContainerId(), Outside: m.GetHostId(), Count: m.GetLength()}
	}
	return runtime.IDMappings{UIDs: translate(uids[0]), GIDs: translate(gids[0])}
}

// checkIDMappings accepts one range of each kind, as containerd does and as the kubelet sends.
func checkIDMappings(uids, gids []*pb.IDMapping) error {
	if len(uids) != 1 || len(gids) != 1 {
		return invalid("an ID mapping needs exactly one range of users and one of groups")
	}
	for _, m := range []*pb.IDMapping{uids[0], gids[0]} {
		if m.GetLength() == 0 || uint64(max(m.GetContainerId(), m.GetHostId()))+uint64(m.GetLength()) > math.MaxUint32 {
			return invalid("the range of an ID mapping must have at least one ID, and end below %d", uint32(math.MaxUint32))
		}
	}
	return nil
}

func checkUserNamespace(options *pb.NamespaceOption) error {
	user := options.GetUsernsOptions()
	switch {
	case user == nil, user.GetMode() == pb.NamespaceMode_NODE && len(user.GetUids())+len(user.GetGids()) == 0:
		return nil
	case user.GetMode() != pb.NamespaceMode_POD:
		return invalid("a user namespace is either the POD's, or the NODE's and then without mappings")
	case options.GetPid() == pb.NamespaceMode_NODE:
		return invalid("a pod with a user namespace cannot share the host's PID namespace")
	}
	if err := checkIDMappings(user.GetUids(), user.GetGids()); err != nil {
		return err
	}
	if users := usersOf(options); users.UIDs.Inside != 0 || users.GIDs.Inside != 0 {
		return invalid("a user namespace must map the user and the group 0")
	}
	return nil
}
