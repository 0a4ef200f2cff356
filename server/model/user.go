package model

import (
	"fmt"

	"tasklet/runtime"
)

// Users says whom a node's tasks run as, if they have no image and name nobody.
type Users struct {
	// Default is in the OS's notation. Empty means a dynamic user or, without those, the daemon's own.
	Default string
	// Dynamic is false on a node that cannot have dynamic users.
	Dynamic bool
}

// Assign gives a user to each of the new tasks of one launch that needs one,
// and to their group, which may be nil. It calls pick at most once, with those
// that are to have a dynamic user: the members of a group have one dynamic user, so that they can use each other's files.
func (u Users) Assign(members []Accepted, group *Group, pick func([]*Accepted) (runtime.UserID, error)) error {
	var dynamic []*Accepted
	for i := range members {
		member := &members[i]
		switch {
		case member.Spec.GetContainer() != nil || member.User != "" || member.IsAssigned():
		case u.Default != "" && !member.Spec.GetUnprivileged():
			member.User = u.Default
		default:
			dynamic = append(dynamic, member)
		}
	}
	hasVolumes := group != nil && len(group.Volumes) > 0
	if !u.Dynamic || len(dynamic) == 0 && !hasVolumes {
		return nil
	}
	id, err := pick(dynamic)
	if err != nil {
		return err
	}
	for _, member := range dynamic {
		member.DynamicUser = id
	}
	if group != nil {
		group.DynamicUser = id
	}
	return nil
}

// ReservedUser is the dynamic user that the task or its group has, or zero.
func (a Accepted) ReservedUser() runtime.UserID {
	if a.Group != nil {
		return a.Group.DynamicUser
	}
	return a.DynamicUser
}

// ReservedUsers has ReservedUser, unless that is zero, and that of a spec that the task may go back to.
func (a Accepted) ReservedUsers() (ids []runtime.UserID) {
	if fallback := a.Attempt.Fallback; fallback != nil {
		ids = fallback.Accepted.ReservedUsers()
	}
	if id := a.ReservedUser(); id != 0 {
		ids = append(ids, id)
	}
	return ids
}

// shownUser is empty for the daemon's user, or an image's.
func (a Accepted) shownUser() string {
	if a.DynamicUser != 0 {
		return fmt.Sprintf("%d:%d", a.DynamicUser, a.DynamicUser)
	}
	return a.User
}
