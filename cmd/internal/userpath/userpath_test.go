//go:build unix

package userpath

import (
	"os"
	"os/user"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAbs(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	root, err := user.Lookup("root")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "$REAL"), 0o755))
	for path, want := range map[string]string{
		"~": "/home/me", "~/t": "/home/me/t", "$HOME/t": "/home/me/t", "${HOME}": "/home/me", "~root/t": root.HomeDir + "/t",
		"./~/t": dir + "/~/t", "/a/~/b~": "/a/~/b~", "/Outer$Inner.class": "/Outer$Inner.class", "/c$": "/c$", "$REAL/new": dir + "/$REAL/new",
	} {
		got, err := Abs(path, dir)
		require.NoError(t, err, path)
		require.Equal(t, want, got)
	}
	for _, path := range []string{"~no-such-user/t", "$HOMES/t", "/run/user/$UID/t", "/srv/t-$USER", "/srv/${name}", "$(pwd)/t", "%TEMP%/t", "$home/t"} {
		_, err := Abs(path, dir)
		require.ErrorContains(t, err, "write the path in full", path)
	}
	t.Setenv("HOME", "")
	_, err = Abs("~/t", dir)
	require.ErrorContains(t, err, "$HOME is not defined; write the path in full")
}
