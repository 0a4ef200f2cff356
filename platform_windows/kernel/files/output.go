//go:build windows

package files

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/windows"
)

// OpenOutput appends to a file, which others may read, rename or delete meanwhile.
func OpenOutput(path string) (*os.File, error) {
	return openShared(path, windows.FILE_APPEND_DATA|windows.FILE_READ_ATTRIBUTES|windows.SYNCHRONIZE)
}

// OpenTaskOutput is OpenOutput for a task's standard stream. Programs of MSYS and Cygwin, such as Git Bash, cannot write
// to a handle that may only append. So this one may write anywhere, and begins at the end. A task's processes share its position.
func OpenTaskOutput(path string) (*os.File, error) {
	file, err := openShared(path, windows.FILE_GENERIC_WRITE|windows.FILE_READ_ATTRIBUTES)
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekEnd); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func openShared(path string, access uint32) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(name, access, share, nil, windows.OPEN_ALWAYS, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}
