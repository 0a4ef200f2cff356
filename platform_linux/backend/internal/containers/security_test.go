//go:build linux

package containers

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/runtime"
)

func TestAnImagesAccountsAreBounded(t *testing.T) {
	lookUp := func(passwd, group string) (uint32, error) {
		root := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(root, "etc"), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, "etc/passwd"), []byte(passwd), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(root, "etc/group"), []byte(group), 0o600))
		found, _, err := account(t.Context(), root, "u50000", runtime.Security{})
		return found.UID, err
	}
	var many strings.Builder
	for uid := range 50_001 {
		fmt.Fprintf(&many, "u%d:x:%[1]d:1::/:/bin/sh\n", uid)
	}
	uid, err := lookUp(many.String(), "")
	require.NoError(t, err)
	require.EqualValues(t, 50_000, uid)

	_, err = lookUp(strings.Repeat("u50000\n", 300_000), "")
	require.ErrorContains(t, err, "/etc/passwd has more lines and members than the limit")
	_, err = lookUp("u50000", "g:x:1:"+strings.Repeat(",", 300_000))
	require.ErrorContains(t, err, "/etc/group has more lines and members than the limit")
}

func TestASeccompProfileIsBounded(t *testing.T) {
	var security runtime.Security
	security.Seccomp.Kind = runtime.NamedProfile
	security.Seccomp.Name = filepath.Join(t.TempDir(), "profile.json")
	require.NoError(t, os.WriteFile(security.Seccomp.Name, make([]byte, 2<<20), 0o600))
	_, _, err := profiles(security, oci.Host{})
	require.ErrorContains(t, err, "over the limit of 1 MiB")
}
