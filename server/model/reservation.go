package model

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/resources"
	"tasklet/server/versioned"
)

// Reservations is what a node has set aside, and the conversions that it must remember.
// Its slices are replaced, never changed.
type Reservations struct {
	Reserved   resources.List `json:"reserved"`
	Operations []Operation    `json:"operations,omitempty"`
}

// Operation is a conversion that has been made.
type Operation struct {
	Token       string    `json:"token"`
	TokenExpiry time.Time `json:"tokenExpiry"`
	// The rest are set until an operation that has an ID is acknowledged.
	Framework string         `json:"framework,omitempty"`
	ID        string         `json:"id,omitempty"`
	Converted resources.List `json:"converted,omitempty"`
}

// Encode gives the stored form.
func (r Reservations) Encode() ([]byte, error) { return versioned.Encode(r) }

// DecodeReservations reads the stored form.
func DecodeReservations(text []byte) (Reservations, error) {
	return versioned.Decode[Reservations](text)
}

// Total is all that a node with those resources has, each part under its reservation.
func (r Reservations) Total(configured resources.List) resources.List {
	return resources.Add(configured.Minus(r.Reserved.Plain()), r.Reserved)
}

// Conversion is a request that has been checked.
type Conversion struct {
	Operation
	From, To resources.List
}

// CheckConversion validates what needs no knowledge of the node.
func CheckConversion(req *pb.ConvertResourcesRequest) (c Conversion, err error) {
	if len(req.GetFrom())+len(req.GetTo()) > MaxReservedResources {
		return c, invalid("an operation may name at most %d reservations", MaxReservedResources)
	}
	if req.GetToken() == nil {
		return c, invalid("an operation needs a token")
	} else if err := checkToken(req.GetToken()); err != nil {
		return c, err
	}
	if c.From, err = resources.FromReservedProto(req.GetFrom()); err != nil {
		return c, invalid("%v", err)
	}
	if c.To, err = resources.FromReservedProto(req.GetTo()); err != nil {
		return c, invalid("%v", err)
	}
	if len(c.From) == 0 || c.From.Plain().String() != c.To.Plain().String() {
		return c, invalid("an operation must convert some resources, and change nothing but their reservations")
	}
	for _, r := range c.To.Reserved() {
		if err := checkReservation(r); err != nil {
			return c, err
		}
	}
	c.Token = req.GetToken().GetValue()
	c.TokenExpiry = req.GetToken().GetExpireTime().AsTime()
	if req.GetOperationId() == "" {
		return c, nil
	}
	c.Framework = req.GetFrameworkId()
	c.ID = req.GetOperationId()
	c.Converted = c.To
	return c, CheckID("operation", c.ID)
}

func checkReservation(r resources.Resource) error {
	switch reservation := r.Reservation(); {
	case reservation.GetRole() == "" || reservation.GetRole() == anyRole:
		return invalid("resources cannot be reserved for the role %q; give the framework a role of its own", anyRole)
	case reservation.GetVolume() == nil:
		return nil
	case r.PlainName() != resources.Disk:
		return invalid("a persistent volume is made of disk, and not of %.80s", r.PlainName())
	default:
		mount := VolumeOf(reservation)
		inContainer := &pb.TaskSpec{Container: &pb.Container{}, Volumes: []*pb.VolumeMount{mount}}
		if err := checkNamedVolumes(inContainer, ownNames); err != nil {
			return err
		}
		return CheckID("persistent volume", reservation.GetVolume().GetId())
	}
}

// VolumeOf is the named volume that has the files of a reservation's persistent volume. Its name is a hash,
// since an ID may have characters that a name may not.
func VolumeOf(reservation *pb.Reservation) *pb.VolumeMount {
	volume := reservation.GetVolume()
	identity, _ := json.Marshal([]string{reservation.GetPrincipal(), volume.GetId()})
	return &pb.VolumeMount{
		Name:     fmt.Sprintf("persistent-%.16x", sha256.Sum256(identity)),
		Owner:    "role:" + reservation.GetRole(),
		Path:     volume.GetPath(),
		ReadOnly: volume.GetReadOnly(),
	}
}

// VolumesIn lists the persistent volumes among some resources.
func VolumesIn(list resources.List) (mounts []*pb.VolumeMount) {
	for _, r := range list.NonEmpty() {
		if reservation := r.Reservation(); reservation.GetVolume() != nil {
			mounts = append(mounts, VolumeOf(reservation))
		}
	}
	return mounts
}

// CheckVolumesWhole refuses to take a part of a persistent volume from what there is.
func CheckVolumesWhole(taken, from resources.List) error {
	for _, r := range taken.Reserved() {
		if volume := r.Reservation().GetVolume(); volume != nil && r.Scalar < from.Get(r.Name).Scalar {
			return invalid("the persistent volume %.255q has %s MiB; ask for all of it", volume.GetId(), from.Get(r.Name).Scalar)
		}
	}
	return nil
}

// Has reports whether the conversion has been made.
func (r Reservations) Has(c Conversion) bool {
	return slices.ContainsFunc(r.Operations, func(made Operation) bool { return made.Token == c.Token })
}

// With returns the reservations after a conversion, which may use only what is free.
func (r Reservations) With(c Conversion, free resources.List, now time.Time) (Reservations, error) {
	if err := checkTokenLife(c.TokenExpiry, now); err != nil {
		return r, err
	}
	if short, lacks := free.Lacks(c.From); lacks {
		return r, status.Errorf(codes.ResourceExhausted, "the operation needs %.300s %.200s, but %.200s is free", short.Name, short.Value(), free.Get(short.Name).Value())
	}
	if err := CheckVolumesWhole(c.From, r.Reserved); err != nil {
		return r, err
	}
	// A volume that is converted is destroyed, so none may be on both sides either.
	volumes := VolumesIn(r.Reserved)
	for _, created := range VolumesIn(c.To) {
		if slices.ContainsFunc(volumes, func(other *pb.VolumeMount) bool { return VolumeKey(other) == VolumeKey(created) }) {
			return r, status.Error(codes.AlreadyExists, "the role has a persistent volume of that ID on this node; choose another ID")
		}
		volumes = append(volumes, created)
	}

	next := Reservations{Reserved: resources.Add(r.Reserved.Minus(c.From), c.To.Reserved()).NonEmpty()}
	for _, made := range r.Operations {
		if c.ID != "" && made.ID == c.ID && made.Framework == c.Framework {
			return r, status.Errorf(codes.AlreadyExists, "the operation ID %q is in use; it is free once its status is acknowledged", c.ID)
		} else if made.ID != "" || now.Before(made.TokenExpiry) {
			next.Operations = append(next.Operations, made)
		}
	}
	next.Operations = append(next.Operations, c.Operation)
	switch {
	case len(next.Reserved) > MaxReservedResources:
		return r, status.Errorf(codes.ResourceExhausted, "the node has its limit of %d reserved resources; unreserve some", MaxReservedResources)
	case len(next.Operations) > MaxOperations:
		return r, status.Errorf(codes.ResourceExhausted, "the node has its limit of %d recent operations; acknowledge them, or wait a minute", MaxOperations)
	}
	return next, nil
}

// Settled returns the reservations without the IDs of the operations that nobody needs word of any more.
func (r Reservations) Settled(isSettled func(Operation) bool) Reservations {
	r.Operations = slices.Clone(r.Operations)
	for i, made := range r.Operations {
		if made.ID != "" && isSettled(made) {
			r.Operations[i] = Operation{Token: made.Token, TokenExpiry: made.TokenExpiry}
		}
	}
	return r
}

func (o Operation) uuid() []byte {
	id := uuid.NewSHA1(uuid.Nil, []byte(o.Token))
	return id[:]
}

// IsNamedBy reports whether an acknowledgement is of this operation.
func (o Operation) IsNamedBy(req *pb.AcknowledgeOperationRequest) bool {
	return o.Framework == req.GetFrameworkId() && bytes.Equal(o.uuid(), req.GetUuid())
}

// View is nil if there is nothing to show.
func (r Reservations) View(used resources.List) *pb.Reservations {
	view := &pb.Reservations{Total: r.Reserved.ReservedProto(), Free: r.Reserved.Minus(used).ReservedProto()}
	for _, made := range r.Operations {
		if made.ID != "" {
			view.Operations = append(view.Operations, &pb.Operation{FrameworkId: made.Framework, Id: made.ID, Uuid: made.uuid(), Converted: made.Converted.ReservedProto()})
		}
	}
	if len(view.GetTotal())+len(view.GetOperations()) == 0 {
		return nil
	}
	return view
}

// ClaimOf is a checked task's request with each part under the reservation that it comes from.
func ClaimOf(spec *pb.TaskSpec, request resources.List) resources.List {
	reserved, _ := resources.FromReservedProto(spec.GetMesos().GetReserved())
	if len(reserved) == 0 {
		return request
	}
	return resources.Add(request.Minus(reserved.Plain()), reserved).NonEmpty()
}

func checkReservedPart(spec *pb.TaskSpec, request resources.List) error {
	given := spec.GetMesos().GetReserved()
	if len(given) > MaxReservedResources {
		return invalid("a task may use at most %d reservations", MaxReservedResources)
	}
	reserved, err := resources.FromReservedProto(given)
	if err != nil {
		return invalid("%v", err)
	}
	if short, lacks := request.Lacks(reserved.Plain()); lacks {
		return invalid("the task has more reserved %.80s than its resources have in all", short.Name)
	}
	for _, r := range reserved {
		if role := r.Reservation().GetRole(); role != spec.GetRole() {
			return invalid("the task has the role %.80q, and cannot use what is reserved for %.80q", spec.GetRole(), role)
		}
	}
	return nil
}

// CheckPublishing refuses mappings of a port that is reserved, unless it is among own.
func (r Reservations) CheckPublishing(wanted []runtime.PortMapping, own resources.List) error {
	if port, found := firstIn(wanted, r.Reserved.Minus(own).Plain()); found {
		return errPortTaken(fmt.Sprintf("%d is reserved", port), "a Mesos role")
	}
	return nil
}
