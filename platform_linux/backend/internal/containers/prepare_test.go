//go:build linux

package containers

import (
	"debug/elf"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

func TestVersion1NeedsNoImage(t *testing.T) {
	containers := &Manager{RunDir: t.TempDir()}
	require.NoError(t, os.MkdirAll(containers.Bundle("unit"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(containers.RunDir, "containers/unit/prepared.json"), []byte(`{"version":1,"uid":1,"gid":2,"groups":[2],
		"stopSignal":"SIGQUIT","program":"/bin/crun","signalCode":3,"addresses":["10.0.0.2"],"spec":{"hostname":"h"}}`), 0o600))
	bundle, err := containers.Prepare(t.Context(), "unit", "", runtime.Launch{})
	require.NoError(t, err)
	require.Equal(t, "h", bundle.Spec.Hostname)
	bundle.Spec = nil
	require.Equal(t, Bundle{
		Version: 1, Prepared: runtime.Prepared{UID: 1, GID: 2, Groups: []uint32{2}, StopSignal: "SIGQUIT"},
		Program: "/bin/crun", SignalCode: 3, Addresses: []string{"10.0.0.2"},
	}, bundle)
}

func TestADynamicInitIsRefused(t *testing.T) {
	file, err := elf.Open("/bin/sh")
	if err != nil || file.Section(".interp") == nil {
		t.Skip("this host's shell is not linked dynamically")
	}
	defer file.Close()
	require.ErrorContains(t, checkStatic("/bin/sh"), "CGO_ENABLED=0")
}
