//go:build windows

package files_test

import (
	"os"
	"testing"

	"github.com/Microsoft/go-winio"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/files"
	"tasklet/runtime/disk/disktest"
)

func TestDisk(t *testing.T) { disktest.Run(t, files.Disk) }

func TestJunctionsAreNotFollowed(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	precious := disktest.Write(t, outside+"/precious", disktest.Mebibyte)
	require.NoError(t, os.Mkdir(dir+`\junction`, 0o755))
	junction, err := winio.OpenForBackup(dir+`\junction`, windows.GENERIC_WRITE, 0, windows.OPEN_EXISTING)
	require.NoError(t, err)
	data := winio.EncodeReparsePoint(&winio.ReparsePoint{Target: outside, IsMountPoint: true})
	err = windows.DeviceIoControl(windows.Handle(junction.Fd()), windows.FSCTL_SET_REPARSE_POINT, &data[0], uint32(len(data)), nil, 0, new(uint32), nil)
	require.NoError(t, junction.Close())
	if err != nil {
		t.Skip("cannot make a junction, as under Wine:", err)
	}
	disktest.RequireUsage(t, files.Disk, dir, 0)
	require.NoError(t, files.Disk.RemoveTree(dir))
	require.NoDirExists(t, dir)
	require.FileExists(t, precious)
}
