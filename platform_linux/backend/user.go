//go:build linux

package backend

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/moby/sys/user"

	"tasklet/platform_linux/backend/internal/dynamicuser"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

// DynamicUsers is nil unless the daemon is root, and has been given a range.
func (b *Backend) DynamicUsers() runtime.DynamicUsers { return b.dynamicUsers }

// planUser says whom a process without an image runs as, and returns that user's home directory.
func (b *Backend) planUser(plan *launchapi.Plan, launch runtime.Launch) (home string, err error) {
	if id := int(launch.DynamicUser); id != 0 {
		plan.User = &launchapi.User{UID: id, GID: id}
		plan.NoNewPrivileges = true
		plan.Reveal = filepath.Dir(launch.Sandbox) // Its group's volumes are there too.
		plan.PermissionRemedy = runtime.DynamicUserRemedy
		return launch.Sandbox, nil
	}
	account, err := ownAccount()
	if launch.User != "" {
		account, err = lookUp(launch.User)
	}
	if err != nil {
		return "", err
	}
	if launch.Unprivileged {
		if err := b.checkUnprivileged(launch.User, account); err != nil {
			return "", err
		}
		plan.NoNewPrivileges = true
	}
	if launch.User != "" && os.Geteuid() == 0 {
		plan.User = &launchapi.User{UID: account.Uid, GID: account.Gid, Groups: account.Sgids}
		if group := launch.Group; group != nil && group.GID != 0 {
			plan.User.Groups = append(plan.User.Groups, int(group.GID))
		}
	} else if account.Uid != os.Geteuid() {
		return "", fmt.Errorf("cannot run as the user %q: taskletd is not running as root", launch.User)
	}
	return account.Home, nil
}

// checkUnprivileged goes by numbers, since root can have any name.
func (b *Backend) checkUnprivileged(name string, account *user.ExecUser) error {
	ids := append([]int{account.Uid, account.Gid}, account.Sgids...)
	switch {
	case slices.Contains(ids, 0):
		return fmt.Errorf("this task may not run as root or in root's group, as the user %q does; name another user, or none", name)
	case b.dynamicUsers != nil && slices.ContainsFunc(ids, b.dynamicUsers.Range().Has):
		return fmt.Errorf("this task may not run as %q, which is a dynamic user's ID; name another user, or none", name)
	}
	return nil
}

// nameDynamicUser has the plan's process find its user in /etc/passwd and /etc/group.
func (b *Backend) nameDynamicUser(plan *launchapi.Plan, id runtime.ID, launch runtime.Launch) error {
	if launch.DynamicUser == 0 {
		return nil
	}
	defer crashpoint.Around(crashpoint.WriteFile, "accounts")()
	dir := b.containers.AccountsDir(id)
	if err := dynamicuser.WriteAccountFiles(dir, launch.DynamicUser, launch.Sandbox); err != nil {
		return fmt.Errorf("cannot give its user a name: %w", err)
	}
	plan.Replace = dynamicuser.AccountFiles(dir)
	return nil
}

var ownAccount = sync.OnceValues(func() (*user.ExecUser, error) { return lookUp("") })

// CheckUser fails for a USER[:GROUP] that the host does not have.
func CheckUser(name string) error {
	_, err := lookUp(name)
	return err
}

func lookUp(name string) (*user.ExecUser, error) {
	defaults := &user.ExecUser{Uid: os.Geteuid(), Gid: os.Getegid(), Home: "/"}
	if name != "" && os.Geteuid() == 0 {
		defaults.Gid = 65534 // a number that has no account must not get root's group
	}
	account, err := user.GetExecUserPath(name, defaults, "/etc/passwd", "/etc/group")
	if err != nil {
		return nil, fmt.Errorf("unknown user %q (%w); give names from /etc/passwd and /etc/group, or UID:GID", name, err)
	}
	account.Home = cmp.Or(account.Home, "/")
	return account, nil
}
