//go:build linux

package containers

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os/exec"
	"slices"
	"strings"
	"sync"

	pathrs "github.com/cyphar/filepath-securejoin/pathrs-lite"
	"github.com/moby/profiles/apparmor"
	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/runtime"
	"tasklet/runtime/membudget"
	"tasklet/runtime/textfile"
)

const (
	// An image's /etc/passwd or /etc/group is bounded in its lines and members too,
	// since each takes about a hundred bytes once parsed, however short it is.
	maxAccountFileBytes   = 16 << 20
	maxAccountFileEntries = 250_000
	// Larger ones than this are read only when there is memory for the largest.
	usualAccountFileBytes = 64 << 10

	maxSeccompProfileBytes = 1 << 20
)

// account looks USER[:GROUP] up in an image. Its groups begin with the primary
// one, which a set-group-ID program could otherwise shed.
func account(ctx context.Context, root, name string, security runtime.Security) (found specs.User, home string, err error) {
	passwd, group, err := readAccounts(root, usualAccountFileBytes)
	if errors.Is(err, runtime.ErrRefused) {
		var release func()
		if release, err = membudget.Reserve(ctx, membudget.Max); err != nil {
			return found, "", err
		}
		defer release()
		passwd, group, err = readAccounts(root, maxAccountFileBytes)
	}
	if err != nil {
		return found, "", err
	}
	lookUp := func(name string) (*user.ExecUser, error) {
		return user.GetExecUser(name, &user.ExecUser{Home: "/"}, bytes.NewReader(passwd), bytes.NewReader(group))
	}
	primary, err := lookUp(name)
	if err != nil {
		return found, "", runtime.Refuse("the image has no user %.100q (%.200s); give UID[:GID] instead", name, err.Error())
	}
	found = specs.User{UID: uint32(primary.Uid), GID: uint32(primary.Gid)}
	others := slices.Clone(security.Groups)
	// The library lists memberships only if it is given no group.
	userOnly, _, _ := strings.Cut(name, ":")
	if member, err := lookUp(userOnly); err == nil && !security.OnlyGroups {
		for _, gid := range member.Sgids {
			others = append(others, uint32(gid))
		}
	}
	slices.Sort(others)
	found.AdditionalGids = append([]uint32{found.GID}, slices.DeleteFunc(slices.Compact(others), func(gid uint32) bool { return gid == found.GID })...)
	return found, cmp.Or(primary.Home, "/"), nil
}

func readAccounts(root string, mostBytes int64) (passwd, group []byte, err error) {
	passwd, err1 := readInRoot(root, "/etc/passwd", mostBytes)
	group, err2 := readInRoot(root, "/etc/group", mostBytes)
	return passwd, group, cmp.Or(err1, err2)
}

// readInRoot distrusts the image: the path may be a link, a FIFO or a device.
// A file that is missing is empty.
func readInRoot(root, path string, mostBytes int64) ([]byte, error) {
	handle, err := pathrs.OpenInRoot(root, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer handle.Close()
	if info, err := handle.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > mostBytes {
		return nil, runtime.Refuse("the image's %s is not a regular file of at most %d bytes", path, mostBytes)
	}
	file, err := pathrs.Reopen(handle, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, mostBytes))
	if bytes.Count(text, []byte("\n"))+bytes.Count(text, []byte(",")) > maxAccountFileEntries {
		return nil, runtime.Refuse("the image's %s has more lines and members than the limit of %d", path, maxAccountFileEntries)
	}
	return text, err
}

const defaultAppArmor = "tasklet-default"

var loadingAppArmor sync.Mutex

// profiles reads a named seccomp profile, and makes sure of the AppArmor profile.
func profiles(security runtime.Security, host oci.Host) (seccomp, appArmor string, err error) {
	if security.Seccomp.Kind == runtime.NamedProfile && !security.Privileged {
		if seccomp, err = textfile.ReadAtMost(security.Seccomp.Name, maxSeccompProfileBytes); err != nil {
			return "", "", runtime.Refuse("cannot read the seccomp profile: %w", err)
		}
	}
	wanted := security.AppArmor
	_, noParser := exec.LookPath("apparmor_parser")
	switch {
	case wanted.Kind == runtime.Unconfined, wanted.Kind != runtime.NamedProfile && security.Privileged,
		wanted.Kind == runtime.DefaultIfAny && (!host.AppArmor || noParser != nil):
		return seccomp, "", nil
	case !host.AppArmor:
		return "", "", runtime.Refuse("an AppArmor profile was asked for, but this host has no AppArmor")
	case wanted.Kind == runtime.NamedProfile:
		if loaded, _ := apparmor.IsLoaded(wanted.Name); !loaded {
			return "", "", runtime.Refuse("the AppArmor profile %.200q is not loaded; load it with apparmor_parser", wanted.Name)
		}
		return seccomp, wanted.Name, nil
	}
	loadingAppArmor.Lock()
	defer loadingAppArmor.Unlock()
	if loaded, _ := apparmor.IsLoaded(defaultAppArmor); !loaded {
		if err := apparmor.InstallDefault(defaultAppArmor); err != nil {
			return "", "", runtime.Refuse("cannot load the default AppArmor profile: %w; install apparmor_parser", err)
		}
	}
	return seccomp, defaultAppArmor, nil
}
