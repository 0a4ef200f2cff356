package resources

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	pb "tasklet/api/tasklet/v1"
)

// A reserved resource is not to be mixed with any other. So its name in a List is followed
// by a space, which no plain name has, and by its reservation as JSON:
//
//	cpus {"role":"db","principal":"ann"}
//
// Sum, Minus and Lacks then keep each reservation apart with no code of their own.

// MaxReservationBytes bounds that JSON.
const MaxReservationBytes = 2 << 10

// PlainName is the resource's name without its reservation.
func (r Resource) PlainName() string {
	name, _, _ := strings.Cut(r.Name, " ")
	return name
}

// IsReserved reports whether the resource has a reservation.
func (r Resource) IsReserved() bool { return strings.Contains(r.Name, " ") }

// Reservation is nil if the resource is not reserved.
func (r Resource) Reservation() *pb.Reservation {
	_, text, isReserved := strings.Cut(r.Name, " ")
	if !isReserved {
		return nil
	}
	reservation := &pb.Reservation{}
	_ = json.Unmarshal([]byte(text), reservation) // ReservedAs wrote it.
	return reservation
}

// ReservedAs gives every resource that reservation or, with nil, none.
func (l List) ReservedAs(reservation *pb.Reservation) List {
	suffix := ""
	if reservation != nil {
		text, _ := json.Marshal(reservation) // It sorts the labels, and cannot fail for strings.
		suffix = " " + string(text)
	}
	renamed := slices.Clone(l)
	for i := range renamed {
		renamed[i].Name = renamed[i].PlainName() + suffix
	}
	return Add(renamed)
}

// Plain adds the resources up as if none were reserved.
func (l List) Plain() List { return l.ReservedAs(nil) }

// Reserved leaves out the resources that are not.
func (l List) Reserved() List { return l.Where(Resource.IsReserved) }

// Unreserved leaves out the resources that are reserved.
func (l List) Unreserved() List { return l.Where(func(r Resource) bool { return !r.IsReserved() }) }

// FromReservedProto is FromProto for resources that may be reserved. It leaves out those that are empty.
func FromReservedProto(given []*pb.ReservedResources) (List, error) {
	lists := make([]List, len(given))
	for i, part := range given {
		plain, err := FromProto(part.GetResources())
		if err != nil {
			return nil, err
		}
		if text, _ := json.Marshal(part.GetReservation()); len(text) > MaxReservationBytes {
			return nil, fmt.Errorf("a reservation with its labels is %d bytes, over the limit of %d", len(text), MaxReservationBytes)
		}
		lists[i] = plain.ReservedAs(part.GetReservation())
	}
	return Add(lists...).NonEmpty(), nil
}

// ReservedProto is Proto for resources that may be reserved. It leaves out those that are empty.
func (l List) ReservedProto() (parts []*pb.ReservedResources) {
	byReservation := map[string]*pb.ReservedResources{}
	for _, r := range l.NonEmpty() {
		key := strings.TrimPrefix(r.Name, r.PlainName())
		if byReservation[key] == nil {
			byReservation[key] = &pb.ReservedResources{Reservation: r.Reservation()}
			parts = append(parts, byReservation[key])
		}
		byReservation[key].Resources = append(byReservation[key].Resources, List{r}.Plain().Proto()...)
	}
	return parts
}

// MarshalJSON gives the stored form, which is that of a Reservations message with only its total.
func (l List) MarshalJSON() ([]byte, error) {
	return protojson.Marshal(&pb.Reservations{Total: l.ReservedProto()})
}

// UnmarshalJSON reads what MarshalJSON gives.
func (l *List) UnmarshalJSON(text []byte) error {
	stored := &pb.Reservations{}
	err := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, stored)
	if err == nil {
		*l, err = FromReservedProto(stored.GetTotal())
	}
	return err
}
