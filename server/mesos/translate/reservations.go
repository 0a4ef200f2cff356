package translate

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// reservationOf reads either of Mesos's two forms. It is nil for a resource that is not reserved.
func reservationOf(r *mesos.Resource, role string) (*pb.Reservation, error) {
	info, reservedFor := r.GetReservation(), r.GetRole()
	if stack := r.GetReservations(); len(stack) > 0 {
		info = stack[0]
		reservedFor = info.GetRole()
	}
	disk := r.GetDisk()
	switch {
	case len(r.GetReservations()) > 1:
		return nil, unsupported("a refined reservation", "reserve unreserved resources for the role itself")
	case disk.GetSource() != nil:
		return nil, unsupported("a disk's source", "ask for disk as it is offered")
	case info == nil && reservedFor != AnyRole, info.GetType() == mesos.Resource_ReservationInfo_STATIC:
		return nil, unsupported("a static reservation", "ask for resources as they are offered")
	case info == nil && disk.GetPersistence() != nil:
		return nil, errors.New("a persistent volume must be made of reserved disk")
	case info == nil:
		return nil, nil
	case reservedFor != role || role == AnyRole:
		return nil, fmt.Errorf("its reservation is for the role %.80q, and the offer is for %q; the two must be the same, and not %q", reservedFor, role, AnyRole)
	case disk.GetVolume().GetHostPath() != "":
		return nil, errors.New("a persistent volume cannot have a host_path")
	}
	reservation := &pb.Reservation{Role: role, Principal: info.GetPrincipal(), Labels: labels(info.GetLabels())}
	if len(reservation.GetLabels()) < len(info.GetLabels().GetLabels()) {
		return nil, unsupported("a reservation with two labels of one key", "give each its own")
	}
	if persistence := disk.GetPersistence(); persistence != nil {
		reservation.Volume = &pb.PersistentVolume{
			Id: persistence.GetId(), Principal: persistence.GetPrincipal(),
			Path: disk.GetVolume().GetContainerPath(), ReadOnly: disk.GetVolume().GetMode() == mesos.Resource_DiskInfo_Mount_RO,
		}
	}
	return reservation, checkEncoding(reservation)
}

func setReservation(r *mesos.Resource, reservation *pb.Reservation, refined bool) {
	if reservation == nil {
		if !refined {
			r.Role = new(AnyRole)
		}
		return
	}
	info := &mesos.Resource_ReservationInfo{Principal: optional(reservation.GetPrincipal()), Labels: Labels(reservation.GetLabels())}
	if refined {
		info.Type = mesos.Resource_ReservationInfo_DYNAMIC.Enum()
		info.Role = &reservation.Role
		r.Reservations = []*mesos.Resource_ReservationInfo{info}
	} else {
		r.Role = &reservation.Role
		r.Reservation = info
	}
	if volume := reservation.GetVolume(); volume != nil {
		mode := mesos.Resource_DiskInfo_Mount_RW
		if volume.GetReadOnly() {
			mode = mesos.Resource_DiskInfo_Mount_RO
		}
		r.Disk = &mesos.Resource_DiskInfo{
			Persistence: &mesos.Resource_DiskInfo_Persistence{Id: &volume.Id, Principal: optional(volume.GetPrincipal())},
			Volume:      &mesos.Resource_DiskInfo_Mount{ContainerPath: &volume.Path, Mode: &mode},
		}
	}
}

// Labels are in the order of their keys, and nil if there are none.
func Labels(given map[string]string) *mesos.Labels {
	if len(given) == 0 {
		return nil
	}
	converted := &mesos.Labels{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		converted.Labels = append(converted.Labels, &mesos.Label{Key: &key, Value: optional(given[key])})
	}
	return converted
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// MountPersistentVolumes gives a task the files of the volumes among its resources. It comes after
// the policy has judged the task's other volumes, since to have been offered one is the right to use it.
func MountPersistentVolumes(spec *pb.TaskSpec) {
	spec.Volumes = append(spec.Volumes, model.VolumesIn(Claim(spec))...)
}

// Converts reports whether an operation is one for Conversion.
func Converts(operation *mesos.Offer_Operation) bool {
	kind := operation.GetType()
	return kind == mesos.Offer_Operation_RESERVE || kind == mesos.Offer_Operation_UNRESERVE ||
		kind == mesos.Offer_Operation_CREATE || kind == mesos.Offer_Operation_DESTROY
}

// Conversion is what an operation takes from an offer to a role, and what it gives back.
// A principal, if there is one, may reserve only in its own name.
func Conversion(operation *mesos.Offer_Operation, role, principal string) (from, to resources.List, err error) {
	kind := operation.GetType()
	given := map[mesos.Offer_Operation_Type][]*mesos.Resource{
		mesos.Offer_Operation_RESERVE:   operation.GetReserve().GetResources(),
		mesos.Offer_Operation_UNRESERVE: operation.GetUnreserve().GetResources(),
		mesos.Offer_Operation_CREATE:    operation.GetCreate().GetVolumes(),
		mesos.Offer_Operation_DESTROY:   operation.GetDestroy().GetVolumes(),
	}[kind]
	named, err := Request(given, role)
	switch {
	case err != nil:
		return nil, nil, err
	case len(named) == 0:
		return nil, nil, fmt.Errorf("the %v names no resources", kind)
	case len(operation.GetReserve().GetSource()) > 0:
		return nil, nil, unsupported("a RESERVE with a source", "unreserve first")
	}

	// An operation names the richer of its two sides. The other is that without the volume, or without the reservation.
	ofVolumes := kind == mesos.Offer_Operation_CREATE || kind == mesos.Offer_Operation_DESTROY
	var plainer resources.List
	for _, r := range named {
		reservation := r.Reservation()
		switch {
		case reservation == nil:
			return nil, nil, fmt.Errorf("the %v has %.80s with no reservation", kind, r.Name)
		case ofVolumes && reservation.GetVolume() == nil:
			return nil, nil, fmt.Errorf("the %v has %.80s that is no persistent volume", kind, r.PlainName())
		case !ofVolumes && reservation.GetVolume() != nil:
			return nil, nil, fmt.Errorf("the %v has a persistent volume; make that with CREATE, and remove it with DESTROY", kind)
		case principal != "" && reservation.GetPrincipal() != principal:
			return nil, nil, fmt.Errorf("the reservation's principal is %.80q; it must be the framework's, %q", reservation.GetPrincipal(), principal)
		case ofVolumes:
			reservation.Volume = nil
		default:
			reservation = nil
		}
		plainer = resources.Add(plainer, resources.List{r}.ReservedAs(reservation))
	}
	if kind == mesos.Offer_Operation_RESERVE || kind == mesos.Offer_Operation_CREATE {
		return plainer, named, nil
	}
	return named, plainer, nil
}

// lenient is for a message of which only some fields were kept.
var lenient = proto.UnmarshalOptions{AllowPartial: true}
