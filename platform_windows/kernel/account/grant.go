//go:build windows

package account

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/windows"
)

// Grant lets a user or a group read and change all that is in a directory.
// It refuses a link, since an earlier run of the task could have turned the directory into one.
func Grant(dir string, to *windows.SID) error {
	if err := grant(dir, to); err != nil {
		return &fs.PathError{Op: "grant access to", Path: dir, Err: err}
	}
	return nil
}

func grant(dir string, to *windows.SID) error {
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return err
	}
	const access = windows.READ_CONTROL | windows.WRITE_DAC | windows.FILE_GENERIC_READ
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(path, access, share, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS|windows.FILE_FLAG_OPEN_REPARSE_POINT, 0)
	if err != nil {
		return err
	}
	defer windows.Close(handle)
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(handle, &info); err != nil {
		return err
	} else if info.FileAttributes&windows.FILE_ATTRIBUTE_REPARSE_POINT != 0 {
		return errors.New("it is a link or a junction")
	}
	descriptor, err := windows.GetSecurityInfo(handle, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	if err != nil {
		return err
	}
	before, _, err := descriptor.DACL()
	if err != nil {
		return err
	}
	const modify = windows.FILE_GENERIC_READ | windows.FILE_GENERIC_WRITE | windows.FILE_GENERIC_EXECUTE | windows.DELETE
	after, err := windows.ACLFromEntries([]windows.EXPLICIT_ACCESS{{
		AccessPermissions: modify, AccessMode: windows.GRANT_ACCESS, Inheritance: windows.SUB_CONTAINERS_AND_OBJECTS_INHERIT,
		Trustee: windows.TRUSTEE{TrusteeForm: windows.TRUSTEE_IS_SID, TrusteeValue: windows.TrusteeValueFromSID(to)},
	}}, before)
	if err != nil {
		return err
	}
	// Windows passes a new list on to every file beneath, which takes long in a large volume.
	if before != nil && after.AceCount == before.AceCount {
		return nil
	}
	return windows.SetSecurityInfo(handle, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION, nil, nil, after, nil)
}
