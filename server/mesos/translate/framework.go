package translate

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
)

// What the shim keeps on each node, in a framework's spec. "v1" is the format's version.
const (
	infoLabel     = "mesos.v1.framework_info"
	revisionLabel = "mesos.v1.revision"
	// principalPrefix has a node refuse to let a scheduler take over a framework
	// that was registered in another way.
	principalPrefix = "mesos:"
)

// Framework is a checked FrameworkInfo. It is replaced, never changed.
type Framework struct {
	Info *mesos.FrameworkInfo
	// Revision tells which of two nodes has the later info.
	Revision int64
	// Spec is for the nodes. It has no failover timeout, or a partition would kill
	// the tasks. It is always PARTITION_AWARE, so that nodes send true states and
	// Status alone maps them, from the capabilities of that moment (MESOS-7487).
	Spec *pb.FrameworkSpec
	// declared has the capabilities as the scheduler gave them, which Spec does not.
	declared model.Framework
}

// NewFramework checks an info that has its ID.
func NewFramework(info *mesos.FrameworkInfo, revision int64) (Framework, error) {
	own := &pb.FrameworkSpec{
		Id: info.GetId().GetValue(), Name: info.GetName(), User: info.GetUser(), Principal: principalPrefix + info.GetPrincipal(),
		Checkpoint: info.GetCheckpoint(), Hostname: info.GetHostname(), WebuiUrl: info.GetWebuiUrl(), Roles: info.GetRoles(),
	}
	for _, capability := range info.GetCapabilities() {
		if known, ok := pb.Capability_value["CAPABILITY_"+capability.GetType().String()]; ok {
			own.Capabilities = append(own.Capabilities, pb.Capability(known))
		}
	}
	f := Framework{Info: info, Revision: revision, declared: model.Framework{Spec: own}}
	switch multiRole := f.Has(pb.Capability_CAPABILITY_MULTI_ROLE); {
	case f.FailoverTimeout() < 0:
		return f, fmt.Errorf("the failover_timeout %v is not a number of seconds", info.GetFailoverTimeout())
	case multiRole && info.GetRole() != AnyRole:
		return f, errors.New("a framework with the capability MULTI_ROLE must set `roles`, not `role`")
	case !multiRole && len(own.GetRoles()) > 0:
		return f, errors.New("`roles` needs the capability MULTI_ROLE")
	case !multiRole:
		own.Roles = []string{info.GetRole()}
	case len(slices.Compact(slices.Sorted(slices.Values(own.GetRoles())))) < len(own.GetRoles()):
		return f, errors.New("`roles` names a role twice")
	}
	stored, err := wire.JSON.Marshal(info)
	if err != nil {
		return f, err
	}
	f.Spec = proto.CloneOf(own)
	f.Spec.Labels = map[string]string{infoLabel: string(stored), revisionLabel: strconv.FormatInt(revision, 10)}
	if !f.Has(pb.Capability_CAPABILITY_PARTITION_AWARE) {
		f.Spec.Capabilities = append(f.Spec.Capabilities, pb.Capability_CAPABILITY_PARTITION_AWARE)
	}
	if err := model.CheckFramework(f.Spec); err != nil {
		return f, model.Plain(err)
	}
	return f, checkEncoding(f.Spec)
}

// StoredFramework reads back a Spec. It is false for a framework that is not a shim's.
func StoredFramework(spec *pb.FrameworkSpec) (Framework, bool) {
	info := &mesos.FrameworkInfo{}
	revision, err := strconv.ParseInt(spec.GetLabels()[revisionLabel], 10, 64)
	if err != nil || !strings.HasPrefix(spec.GetPrincipal(), principalPrefix) || wire.JSON.Unmarshal([]byte(spec.GetLabels()[infoLabel]), info) != nil {
		return Framework{}, false
	}
	f, err := NewFramework(info, revision)
	return f, err == nil && f.ID() == spec.GetId()
}

// ID returns the framework's ID.
func (f Framework) ID() string { return f.Info.GetId().GetValue() }

// Roles are those that it may be offered resources for.
func (f Framework) Roles() []string { return f.Spec.GetRoles() }

// Has reports whether the scheduler has declared a capability.
func (f Framework) Has(capability pb.Capability) bool { return f.declared.Has(capability) }

// FailoverTimeout is how long it may go without a subscription.
func (f Framework) FailoverTimeout() time.Duration { return Seconds(f.Info.GetFailoverTimeout()) }

// CheckID applies Mesos's rules.
func CheckID(what, id string) error {
	if !utf8.ValidString(id) {
		return fmt.Errorf("the %s ID %.80q is not UTF-8", what, id)
	}
	return model.Plain(model.CheckID(what, id))
}
