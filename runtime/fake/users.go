package fake

import (
	"os"
	"path/filepath"
	"slices"
	"sync"

	"tasklet/runtime"
)

// Users is the runtime.DynamicUsers of a Host.
type Users struct {
	Host *Host
	IDs  runtime.UserRange

	mu      sync.Mutex
	cleaned []runtime.UserID
}

// Range implements runtime.DynamicUsers.
func (u *Users) Range() runtime.UserRange { return u.IDs }

// Owners implements runtime.DynamicUsers. A sandbox belongs to the user that it was made for.
func (u *Users) Owners(sandboxes string) (map[runtime.UserID]bool, error) {
	owners := map[runtime.UserID]bool{}
	for _, launch := range u.Host.Runs() {
		if _, err := os.Stat(launch.Sandbox); err == nil && launch.DynamicUser != 0 && filepath.Dir(launch.Sandbox) == sandboxes {
			owners[launch.DynamicUser] = true
		}
	}
	return owners, nil
}

// RemoveIPC implements runtime.DynamicUsers.
func (u *Users) RemoveIPC(user runtime.UserID) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.cleaned = append(u.cleaned, user)
	return nil
}

// Cleaned has the user of each RemoveIPC so far.
func (u *Users) Cleaned() []runtime.UserID {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.cleaned)
}
