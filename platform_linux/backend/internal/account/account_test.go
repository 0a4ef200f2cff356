//go:build linux

package account_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/account"
	"tasklet/runtime"
	"tasklet/runtime/fetcher"
)

const uid, gid, extraGroup, stranger = 61001, 61002, 61003, 61004

var user = account.As("user", uid, gid, []uint32{extraGroup})

func publicDir(t *testing.T) string {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	dir := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	return dir
}

func write(t *testing.T, path string, owner, group int, mode fs.FileMode) string {
	require.NoError(t, os.WriteFile(path, []byte("text"), 0o600))
	require.NoError(t, os.Chown(path, owner, group))
	require.NoError(t, os.Chmod(path, mode))
	return path
}

func open(user runtime.Account, path string) error {
	file, err := user.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

func TestOpenHasTheUsersRights(t *testing.T) {
	dir := publicDir(t)
	assert.NoError(t, open(user, write(t, dir+"/own", uid, 0, 0o400)))
	assert.NoError(t, open(user, write(t, dir+"/group", 0, gid, 0o040)))
	assert.NoError(t, open(user, write(t, dir+"/extra", 0, extraGroup, 0o040)))
	assert.ErrorIs(t, open(user, write(t, dir+"/roots", 0, 0, 0o660)), fs.ErrPermission)
	require.NoError(t, os.Mkdir(dir+"/closed", 0o700))
	assert.ErrorIs(t, open(user, write(t, dir+"/closed/public", 0, 0, 0o644)), fs.ErrPermission)
	assert.ErrorIs(t, open(account.As("root", 0, 0, nil), write(t, dir+"/others", stranger, stranger, 0o600)), fs.ErrPermission)

	groups, err := os.Getgroups()
	require.NoError(t, err)
	assert.NotContains(t, groups, extraGroup)
	assert.NoError(t, open(fetcher.Self, dir+"/others"), "the process keeps its own rights")
}

func TestProcGivesNoMoreRights(t *testing.T) {
	dir := publicDir(t)
	require.NoError(t, os.Mkdir(dir+"/closed", 0o700))
	held, err := os.Open(write(t, dir+"/closed/public", 0, 0, 0o644))
	require.NoError(t, err)
	defer held.Close()
	magic := fmt.Sprintf("/proc/self/fd/%d", held.Fd())
	require.NoError(t, os.Symlink(magic, dir+"/link"))
	for _, path := range []string{magic, dir + "/link", "/proc/self/maps"} {
		assert.ErrorContains(t, open(user, path), "of /proc", path)
	}
}

func TestOnlyRegularFilesAreOpened(t *testing.T) {
	dir := publicDir(t)
	require.NoError(t, unix.Mkfifo(dir+"/fifo", 0o644))
	require.NoError(t, unix.Mknod(dir+"/null", unix.S_IFCHR|0o644, int(unix.Mkdev(1, 3))))
	for _, path := range []string{dir + "/fifo", dir + "/null", dir} {
		assert.ErrorContains(t, open(user, path), "not a regular file", path)
	}
}

func TestOwnFollowsNoLink(t *testing.T) {
	dir := publicDir(t)
	require.NoError(t, os.Symlink(write(t, dir+"/target", 0, 0, 0o600), dir+"/link"))
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	require.NoError(t, user.Own(root, "link"))
	for name, want := range map[string][2]uint32{"link": {uid, gid}, "target": {0, 0}} {
		var info unix.Stat_t
		require.NoError(t, unix.Lstat(dir+"/"+name, &info))
		assert.Equal(t, want, [2]uint32{info.Uid, info.Gid}, name)
	}
}
