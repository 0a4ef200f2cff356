//go:build windows

// Package object names, guards and lists the kernel objects of an instance.
//
// taskletd, the keeper and the helpers may all use it.
package object

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"

	"tasklet/runtime"
)

// access gives administrators, who own the object, and SYSTEM all rights, and nobody else any.
const access = "O:BAD:P(A;OICI;GA;;;BA)(A;OICI;GA;;;SY)"

// Guard is the attributes that every object of ours is made with.
var Guard = sync.OnceValue(func() *windows.SecurityAttributes {
	descriptor, err := windows.SecurityDescriptorFromString(access)
	if err != nil {
		panic(err) // it is a constant, and no object may be made without it
	}
	return &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}
})

// Instance begins the names of one tasklet's objects.
type Instance string

// InstanceOf makes any text safe in a name.
func InstanceOf(name string) Instance {
	return Instance("tasklet-" + runtime.HashID(runtime.KindNode, strings.ToLower(name))[:8])
}

// Kind is what an object is to us.
type Kind string

// The kinds.
const (
	Record Kind = "record"
	Job    Kind = "job"
	lock   Kind = "lock"
)

// Name is in the global namespace, which services and logons share.
func (i Instance) Name(kind Kind, id runtime.ID) string {
	return `Global\` + i.prefix(kind) + string(id)
}

func (i Instance) prefix(kind Kind) string { return string(i) + "-" + string(kind) + "-" }

var (
	ntdll          = windows.NewLazySystemDLL("ntdll.dll")
	openDirectory  = ntdll.NewProc("NtOpenDirectoryObject")
	queryDirectory = ntdll.NewProc("NtQueryDirectoryObject")
	openSection    = windows.NewLazySystemDLL("kernel32.dll").NewProc("OpenFileMappingW")
)

// List names the units that have an object of a kind. It reads the namespace in
// one call: read in parts, an entry is skipped whenever an earlier one goes.
func (i Instance) List(kind Kind) ([]runtime.ID, error) {
	const directoryQuery = 1
	name, _ := windows.NewNTUnicodeString(`\BaseNamedObjects`)
	attributes := windows.OBJECT_ATTRIBUTES{Length: uint32(unsafe.Sizeof(windows.OBJECT_ATTRIBUTES{})), ObjectName: name}
	var directory windows.Handle
	if status, _, _ := openDirectory.Call(uintptr(unsafe.Pointer(&directory)), directoryQuery, uintptr(unsafe.Pointer(&attributes))); status != 0 {
		return nil, fmt.Errorf("cannot open the object namespace: %w", windows.NTStatus(status))
	}
	defer windows.Close(directory)

	// The kernel puts the texts after the entries, so the collector must see no pointers.
	type text struct {
		bytes, _ uint16
		address  uintptr
	}
	type entry struct{ name, kind text }
	for count := 2048; ; count *= 4 {
		entries := make([]entry, count)
		start := unsafe.Pointer(&entries[0])
		size := uintptr(count) * unsafe.Sizeof(entry{})
		var position, written uint32
		const several, restart = 0, 1
		result, _, _ := queryDirectory.Call(uintptr(directory), uintptr(start), size, several, restart, uintptr(unsafe.Pointer(&position)), uintptr(unsafe.Pointer(&written)))
		switch status := windows.NTStatus(result); status {
		case windows.STATUS_MORE_ENTRIES:
			continue
		case windows.STATUS_SUCCESS, windows.STATUS_NO_MORE_ENTRIES:
		default:
			return nil, fmt.Errorf("cannot list the object namespace: %w", status)
		}
		var ids []runtime.ID
		for _, e := range entries {
			if e.name.address == 0 {
				break
			}
			name := windows.UTF16ToString(unsafe.Slice((*uint16)(unsafe.Add(start, e.name.address-uintptr(start))), e.name.bytes/2))
			if id, ours := strings.CutPrefix(name, i.prefix(kind)); ours && runtime.ID(id).Valid() {
				ids = append(ids, runtime.ID(id))
			}
		}
		return ids, nil
	}
}

// Open calls one of the Open functions that take an access mask, a flag and a name. It never creates.
// It gives runtime.ErrNotFound for a name that is gone, or that a stranger has taken: any user may
// make a job in the global namespace, and any task of the service may make a section there.
func Open(function *windows.LazyProc, rights uint32, name string) (windows.Handle, error) {
	opened, _, err := function.Call(uintptr(rights|windows.READ_CONTROL), 0, uintptr(unsafe.Pointer(windows.StringToUTF16Ptr(name))))
	handle := windows.Handle(opened)
	switch {
	case handle != 0:
	case errors.Is(err, windows.ERROR_FILE_NOT_FOUND), errors.Is(err, windows.ERROR_ACCESS_DENIED), errors.Is(err, windows.ERROR_INVALID_HANDLE):
		return 0, runtime.ErrNotFound
	default:
		return 0, fmt.Errorf("cannot open %s: %w", name, err)
	}
	if descriptor, err := windows.GetSecurityInfo(handle, windows.SE_KERNEL_OBJECT, windows.OWNER_SECURITY_INFORMATION); err != nil || !Trusted(descriptor) {
		return 0, errors.Join(runtime.ErrNotFound, windows.Close(handle))
	}
	return handle, nil
}

// OpenSection is Open for a section, to read and write.
func OpenSection(name string) (windows.Handle, error) {
	return Open(openSection, windows.FILE_MAP_READ|windows.FILE_MAP_WRITE, name)
}

// CreateSection gives a handle and windows.ERROR_ALREADY_EXISTS if the name is taken.
func CreateSection(name string, flags, size uint32) (windows.Handle, error) {
	handle, err := windows.CreateFileMapping(windows.InvalidHandle, Guard(), windows.PAGE_READWRITE|flags, 0, size, windows.StringToUTF16Ptr(name))
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		err = fmt.Errorf("%w; run taskletd as a service, or as an administrator", err)
	}
	return handle, err
}

// Lock returns 0 if another process has the lock of that role. The lock is a
// section, which only a privileged process can make in the global namespace.
func (i Instance) Lock(role string) (windows.Handle, error) {
	handle, err := CreateSection(i.Name(lock, runtime.ID(role)), 0, 1)
	if errors.Is(err, windows.ERROR_ALREADY_EXISTS) {
		return 0, windows.Close(handle)
	}
	return handle, err
}

// Trusted reports whether an object's owner is SYSTEM, the administrators or our own user.
func Trusted(descriptor *windows.SECURITY_DESCRIPTOR) bool {
	owner, _, err := descriptor.Owner()
	self, selfErr := windows.GetCurrentProcessToken().GetTokenUser()
	return err == nil && owner != nil && selfErr == nil &&
		(owner.IsWellKnown(windows.WinLocalSystemSid) || owner.IsWellKnown(windows.WinBuiltinAdministratorsSid) || owner.Equals(self.User.Sid))
}

// MkdirAll makes guarded folders. Anyone may make one in ProgramData, so one that
// is there already must be an administrator's.
func MkdirAll(dir string) error {
	if _, err := os.Stat(filepath.Dir(dir)); errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != dir {
		if err := MkdirAll(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	path, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.CreateDirectory(path, Guard())
	}
	if errors.Is(err, fs.ErrExist) {
		var descriptor *windows.SECURITY_DESCRIPTOR
		if descriptor, err = windows.GetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION); err == nil && !Trusted(descriptor) {
			err = errors.New("it belongs to a user who is no administrator")
		}
	}
	if err != nil {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: err}
	}
	return nil
}
