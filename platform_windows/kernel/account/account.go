//go:build windows

// Package account says whom a task without an image runs as, and makes its token.
//
// taskletd, the keeper and the helpers may all use it.
package account

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Account is one that needs no password. Its values are stored in records.
type Account string

// The accounts. All but Daemon lose their privileges, since the right to
// impersonate that a service has is a known way to become SYSTEM.
const (
	Daemon Account = ""
	// Restricted is the daemon's user without the Administrators group.
	Restricted     Account = "restricted"
	LocalService   Account = "LocalService"
	NetworkService Account = "NetworkService"
)

// Parse takes a task's user. The names root and nobody are what Mesos frameworks and policies know.
func Parse(user string, unprivileged bool) (Account, error) {
	own, err := ownUser()
	if err != nil {
		return Daemon, err
	}
	name := strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(user), `nt authority\`), " ", "")
	switch name {
	case "", "nobody":
		if own.IsWellKnown(windows.WinLocalSystemSid) {
			return LocalService, nil
		}
		return Restricted, nil // Only SYSTEM may log on as a service's account.
	case "localservice":
		return LocalService, nil
	case "networkservice":
		return NetworkService, nil
	}
	if named, _, _, err := windows.LookupSID("", user); name != "root" && (err != nil || !named.Equals(own)) {
		return Daemon, fmt.Errorf("cannot run as the user %q, since tasklet has no password for it; "+
			"leave the user out, or name LocalService, NetworkService, or root for the daemon's own account", user)
	}
	if unprivileged {
		return Daemon, fmt.Errorf("this task may have no power over the node, as the user %q has; name another user, or none", user)
	}
	return Daemon, nil
}

func ownUser() (*windows.SID, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	return user.User.Sid, nil
}

// SID is the account's user.
func (a Account) SID() (*windows.SID, error) {
	switch a {
	case LocalService:
		return windows.CreateWellKnownSid(windows.WinLocalServiceSid)
	case NetworkService:
		return windows.CreateWellKnownSid(windows.WinNetworkServiceSid)
	default:
		return ownUser()
	}
}

var (
	advapi32         = windows.NewLazySystemDLL("advapi32.dll")
	logonUser        = advapi32.NewProc("LogonUserW")
	createRestricted = advapi32.NewProc("CreateRestrictedToken")
)

// Token makes a primary token, which the caller closes. It is not for Daemon, who needs none.
func (a Account) Token() (windows.Token, error) {
	full, err := a.logOn()
	if err != nil {
		return 0, fmt.Errorf("cannot log on as %s: %w; run taskletd as a service, or leave the user out", a, err)
	}
	defer full.Close()
	administrators, err := windows.CreateWellKnownSid(windows.WinBuiltinAdministratorsSid)
	if err != nil {
		return 0, err
	}
	denyOnly := windows.SIDAndAttributes{Sid: administrators}
	dropped, err := privilegesToDrop(full)
	if err != nil {
		return 0, err
	}
	var token windows.Token
	if ok, _, err := createRestricted.Call(uintptr(full), 0, 1, uintptr(unsafe.Pointer(&denyOnly)),
		uintptr(len(dropped)), uintptr(unsafe.Pointer(unsafe.SliceData(dropped))), 0, 0, uintptr(unsafe.Pointer(&token))); ok == 0 {
		return 0, fmt.Errorf("cannot restrict a token: %w", err)
	}
	if a == Restricted {
		if err := demote(token); err != nil {
			return 0, errors.Join(err, token.Close())
		}
	}
	return token, nil
}

// privilegesToDrop spares the one that lets a task reach its sandbox through directories that it may not list.
func privilegesToDrop(token windows.Token) ([]windows.LUIDAndAttributes, error) {
	var traverse windows.LUID
	if err := windows.LookupPrivilegeValue(nil, windows.StringToUTF16Ptr("SeChangeNotifyPrivilege"), &traverse); err != nil {
		return nil, err
	}
	var held struct {
		count uint32
		list  [64]windows.LUIDAndAttributes // Windows has 36 in all.
	}
	if err := windows.GetTokenInformation(token, windows.TokenPrivileges, (*byte)(unsafe.Pointer(&held)), uint32(unsafe.Sizeof(held)), new(uint32)); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(held.list[:held.count], func(p windows.LUIDAndAttributes) bool { return p.Luid == traverse }), nil
}

func (a Account) logOn() (token windows.Token, err error) {
	if a == Restricted {
		return token, windows.OpenProcessToken(windows.CurrentProcess(), windows.TOKEN_ALL_ACCESS, &token)
	}
	const asService = 5
	name := windows.StringToUTF16Ptr(string(a))
	domain := windows.StringToUTF16Ptr("NT AUTHORITY")
	if ok, _, err := logonUser.Call(uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(domain)), 0, asService, 0, uintptr(unsafe.Pointer(&token))); ok == 0 {
		return 0, err
	}
	return token, nil
}

// demote finishes the token of an administrator who has lost that group. What such a token
// creates is by default for administrators only, so its process could not even open itself.
// Its high integrity level would also let it write to the daemon's processes.
func demote(token windows.Token) error {
	user, err := ownUser()
	if err != nil {
		return err
	}
	descriptor, err := windows.SecurityDescriptorFromString("D:(A;;GA;;;BA)(A;;GA;;;SY)(A;;GA;;;" + user.String() + ")")
	if err != nil {
		return err
	}
	list, _, err := descriptor.DACL()
	if err != nil {
		return err
	}
	if err := set(token, windows.TokenDefaultDacl, &list); err != nil {
		return fmt.Errorf("cannot set a token's default access list: %w", err)
	}
	medium, err := windows.CreateWellKnownSid(windows.WinMediumLabelSid)
	if err != nil {
		return err
	}
	label := windows.Tokenmandatorylabel{Label: windows.SIDAndAttributes{Sid: medium, Attributes: windows.SE_GROUP_INTEGRITY}}
	if err := windows.SetTokenInformation(token, windows.TokenIntegrityLevel, (*byte)(unsafe.Pointer(&label)), label.Size()); err != nil {
		return fmt.Errorf("cannot lower a token's integrity level: %w", err)
	}
	return nil
}

func set[T any](token windows.Token, class uint32, info *T) error {
	return windows.SetTokenInformation(token, class, (*byte)(unsafe.Pointer(info)), uint32(unsafe.Sizeof(*info)))
}
