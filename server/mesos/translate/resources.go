// Package translate converts between Mesos's messages and the Task API's. It is
// pure. What a node cannot do is an error, and is never left out in silence.
package translate

import (
	"fmt"
	"math"
	"slices"
	"time"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// AnyRole is the role of what is not reserved.
const AnyRole = "*"

// Request adds up what a task asks of an offer to a role.
func Request(given []*mesos.Resource, role string) (resources.List, error) {
	lists := make([]resources.List, len(given))
	kinds := map[string]mesos.Value_Type{}
	for i, r := range given {
		converted, err := resource(r, role)
		if kind, seen := kinds[r.GetName()]; seen && kind != r.GetType() {
			err = fmt.Errorf("it is given as both %v and %v", kind, r.GetType())
		}
		if kinds[r.GetName()] = r.GetType(); len(kinds) > resources.MaxNames {
			return nil, fmt.Errorf("a task may ask for at most %d kinds of resource", resources.MaxNames)
		} else if err != nil {
			return nil, fmt.Errorf("resource %.80q: %w", r.GetName(), err)
		}
		if lists[i], err = resources.FromProto([]*pb.Resource{converted}); err != nil {
			return nil, err
		}
	}
	sum := resources.Sum(slices.Values(lists))
	// Once more, for the limits on a sum.
	return resources.FromProto(slices.DeleteFunc(sum, resources.Resource.Empty).Proto())
}

func resource(r *mesos.Resource, role string) (*pb.Resource, error) {
	switch allocated := r.GetAllocationInfo().GetRole(); {
	case r.GetRole() != AnyRole || r.GetReservation() != nil || len(r.GetReservations()) > 0:
		return nil, unsupported("a reservation", "ask for unreserved resources, as they are offered")
	case r.GetDisk() != nil || r.GetShared() != nil:
		return nil, unsupported("a persistent volume", "use a host path")
	case r.GetRevocable() != nil:
		return nil, unsupported("a revocable resource", "ask for resources as they are offered")
	case allocated != "" && allocated != role:
		return nil, fmt.Errorf("it is allocated to the role %.80q, but the offer is for %q", allocated, role)
	}
	converted := &pb.Resource{Name: r.GetName()}
	switch kind := r.GetType(); {
	case kind == mesos.Value_SCALAR && r.GetScalar() != nil:
		converted.Value = &pb.Resource_Scalar{Scalar: r.GetScalar().GetValue()}
	case kind == mesos.Value_SET && r.GetSet() != nil:
		converted.Value = &pb.Resource_Set{Set: &pb.Set{Items: r.GetSet().GetItem()}}
	case kind == mesos.Value_RANGES && r.GetRanges() != nil:
		ranges := &pb.Ranges{}
		for _, span := range r.GetRanges().GetRange() {
			ranges.Ranges = append(ranges.Ranges, &pb.Range{Begin: span.GetBegin(), End: span.GetEnd()})
		}
		converted.Value = &pb.Resource_Ranges{Ranges: ranges}
	}
	return converted, nil
}

// Offered writes resources as they are offered to a role. As in Mesos, a
// framework with the capability RESERVATION_REFINEMENT is not sent `role`.
func Offered(list resources.List, role string, refined bool) []*mesos.Resource {
	all := make([]*mesos.Resource, len(list))
	for i, r := range list.Proto() {
		switch value := r.GetValue().(type) {
		case *pb.Resource_Ranges:
			all[i] = &mesos.Resource{Name: &r.Name, Type: mesos.Value_RANGES.Enum(), Ranges: ranges(value.Ranges)}
		case *pb.Resource_Set:
			all[i] = &mesos.Resource{Name: &r.Name, Type: mesos.Value_SET.Enum(), Set: &mesos.Value_Set{Item: value.Set.GetItems()}}
		default:
			all[i] = mesos.NewScalar(r.GetName(), r.GetScalar())
		}
		if all[i].AllocationInfo = (&mesos.Resource_AllocationInfo{Role: &role}); !refined {
			all[i].Role = new(AnyRole)
		}
	}
	return all
}

// Attributes converts a node's.
func Attributes(given []*pb.Attribute) []*mesos.Attribute {
	all := make([]*mesos.Attribute, len(given))
	for i, a := range given {
		all[i] = &mesos.Attribute{Name: new(a.GetName())}
		switch value := a.GetValue().(type) {
		case *pb.Attribute_Scalar:
			all[i].Type, all[i].Scalar = mesos.Value_SCALAR.Enum(), &mesos.Value_Scalar{Value: new(value.Scalar)}
		case *pb.Attribute_Ranges:
			all[i].Type, all[i].Ranges = mesos.Value_RANGES.Enum(), ranges(value.Ranges)
		default:
			all[i].Type, all[i].Text = mesos.Value_TEXT.Enum(), &mesos.Value_Text{Value: new(a.GetText())}
		}
	}
	return all
}

func ranges(given *pb.Ranges) *mesos.Value_Ranges {
	converted := &mesos.Value_Ranges{}
	for _, span := range given.GetRanges() {
		converted.Range = append(converted.Range, &mesos.Value_Range{Begin: new(span.GetBegin()), End: new(span.GetEnd())})
	}
	return converted
}

// Seconds converts a time. Frameworks say "for ever" with a huge number, which
// gives the longest duration there is. NaN gives a negative one.
func Seconds(seconds float64) time.Duration {
	switch nanoseconds := seconds * float64(time.Second); {
	case nanoseconds >= math.MaxInt64:
		return math.MaxInt64
	case nanoseconds >= 0:
		return time.Duration(nanoseconds)
	default:
		return -time.Second
	}
}

func unsupported(what, remedy string) error {
	return fmt.Errorf("%s is not supported by tasklet; %s", what, remedy)
}
