package runtime

import "fmt"

// UserID is a dynamic user: a number that one task, or one group of tasks, has
// as both its user and its group ID. No account of the host has it. Zero means none.
type UserID uint32

// UserRange is where dynamic users come from. It includes both ends.
type UserRange struct{ First, Last UserID }

// Size counts the IDs.
func (r UserRange) Size() int { return int(r.Last-r.First) + 1 }

// Has reports whether a user or group ID is in the range.
func (r UserRange) Has(id int) bool { return r.First != 0 && id >= int(r.First) && id <= int(r.Last) }

func (r UserRange) String() string { return fmt.Sprintf("%d-%d", r.First, r.Last) }

// DynamicUsers is what an OS does for a node whose tasks can have users of their own.
type DynamicUsers interface {
	Range() UserRange
	// Owners finds those that still own something: an entry of the directory
	// sandboxes, or of one of the host's temporary directories.
	Owners(sandboxes string) (map[UserID]bool, error)
	// RemoveIPC removes a user's shared memory, semaphores and message queues.
	// None of its processes may be left.
	RemoveIPC(user UserID) error
}

// DynamicUserRemedy is for the message of a dynamic user's task that was denied something.
const DynamicUserRemedy = "the task runs as an unprivileged user of its own; " +
	"give it a user who has the permission, as with --user root, or set the daemon's default-user"
