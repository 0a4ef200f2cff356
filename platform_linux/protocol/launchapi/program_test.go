//go:build linux

package launchapi

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestCrunRunsFromWhereItCannotBeWritten(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to make a mount")
	}
	text, err := os.ReadFile("/bin/sh")
	require.NoError(t, err)
	crun := filepath.Join(t.TempDir(), "crun")
	require.NoError(t, os.WriteFile(crun, text, 0o755))

	path, release := ProtectRuntime(crun)
	defer release()
	_, err = os.OpenFile(path, os.O_WRONLY, 0)
	require.ErrorIs(t, err, unix.EROFS)
	command := &exec.Cmd{Path: path, Args: []string{"sh", "-c", "echo ran"}}
	output, err := command.Output()
	require.NoError(t, err)
	require.Equal(t, "ran\n", string(output))
}

func TestAScriptNamedCrunKeepsItsPath(t *testing.T) {
	script := filepath.Join(t.TempDir(), "crun")
	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\n"), 0o755))
	path, release := ProtectRuntime(script)
	defer release()
	require.Equal(t, script, path)
}
