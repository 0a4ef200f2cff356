// Package translate converts between Mesos's messages and the Task API's. It runs in tasklet-mesos,
// and is pure. What a node cannot do is an error, and is never left out in silence.
package translate

import (
	"cmp"
	"fmt"
	"math"
	"time"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// AnyRole is the role of what is not reserved.
const AnyRole = "*"

// Request adds up what a task or an operation asks of an offer to a role, each part under its reservation.
func Request(given []*mesos.Resource, role string) (resources.List, error) {
	lists := make([]resources.List, len(given))
	reservations := map[string]bool{}
	kinds := map[string]mesos.Value_Type{}
	for i, r := range given {
		converted, err := resource(r, role)
		if kind, seen := kinds[r.GetName()]; seen && kind != r.GetType() {
			err = fmt.Errorf("it is given as both %v and %v", kind, r.GetType())
		}
		kinds[r.GetName()] = r.GetType()
		if len(kinds) > resources.MaxNames {
			return nil, fmt.Errorf("a task may ask for at most %d kinds of resource", resources.MaxNames)
		} else if err != nil {
			return nil, fmt.Errorf("resource %.80q: %w", r.GetName(), err)
		}
		reservation, err := reservationOf(r, role)
		if err != nil {
			return nil, fmt.Errorf("resource %.80q: %w", r.GetName(), err)
		}
		if lists[i], err = resources.FromReservedProto([]*pb.ReservedResources{{Reservation: reservation, Resources: []*pb.Resource{converted}}}); err != nil {
			return nil, err
		}
		if reservation != nil {
			reservations[reservation.String()] = true
		}
		if len(reservations) > resources.MaxNames {
			return nil, fmt.Errorf("a task or an operation may name at most %d reservations", resources.MaxNames)
		}
	}
	sum := resources.Add(lists...)
	// Once more, for the limits on a sum.
	_, err := resources.FromProto(sum.Plain().Proto())
	return sum, err
}

// setResources gives a spec what it asks for.
func setResources(spec *pb.TaskSpec, request resources.List) {
	spec.Resources = request.Plain().Proto()
	if reserved := request.Reserved(); len(reserved) > 0 {
		spec.Mesos = cmp.Or(spec.GetMesos(), &pb.MesosSettings{})
		spec.Mesos.Reserved = reserved.ReservedProto()
	}
}

// Claim reads back what setResources was given.
func Claim(spec *pb.TaskSpec) resources.List {
	request, _ := resources.FromProto(spec.GetResources())
	return model.ClaimOf(spec, request)
}

func resource(r *mesos.Resource, role string) (*pb.Resource, error) {
	switch allocated := r.GetAllocationInfo().GetRole(); {
	case r.GetShared() != nil:
		return nil, unsupported("a shared persistent volume", "use a DOCKER_VOLUME, which several tasks can have")
	case r.GetProviderId() != nil:
		return nil, unsupported("a provider_id", "ask for resources as they are offered")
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

// Offered writes resources as they are offered to a role or, with none, as they are shown. As in Mesos,
// a framework with the capability RESERVATION_REFINEMENT is sent `reservations`, and any other `role`.
func Offered(list resources.List, role string, refined bool) []*mesos.Resource {
	all := make([]*mesos.Resource, len(list))
	for i, r := range list.Proto() {
		r.Name = list[i].PlainName()
		switch value := r.GetValue().(type) {
		case *pb.Resource_Ranges:
			all[i] = &mesos.Resource{Name: &r.Name, Type: mesos.Value_RANGES.Enum(), Ranges: ranges(value.Ranges)}
		case *pb.Resource_Set:
			all[i] = &mesos.Resource{Name: &r.Name, Type: mesos.Value_SET.Enum(), Set: &mesos.Value_Set{Item: value.Set.GetItems()}}
		default:
			all[i] = mesos.NewScalar(r.GetName(), r.GetScalar())
		}
		if role != "" {
			all[i].AllocationInfo = &mesos.Resource_AllocationInfo{Role: &role}
		}
		setReservation(all[i], list[i].Reservation(), refined)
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
			all[i].Type = mesos.Value_SCALAR.Enum()
			all[i].Scalar = &mesos.Value_Scalar{Value: new(value.Scalar)}
		case *pb.Attribute_Ranges:
			all[i].Type = mesos.Value_RANGES.Enum()
			all[i].Ranges = ranges(value.Ranges)
		default:
			all[i].Type = mesos.Value_TEXT.Enum()
			all[i].Text = &mesos.Value_Text{Value: new(a.GetText())}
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
