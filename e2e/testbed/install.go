//go:build linux

package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Install replaces the programs in dir with those in source as a package manager does, by renaming.
// Another process writes them: a descriptor of ours could leak into a fork, and keep the file busy.
func Install(tb testing.TB, source, dir string) {
	tb.Helper()
	for _, name := range []string{"taskletd", "tasklet-keeper", "taskctl"} {
		draft := filepath.Join(dir, name+".new")
		output, err := exec.Command("install", "-D", filepath.Join(source, name), draft).CombinedOutput()
		require.NoError(tb, err, "%s", output)
		require.NoError(tb, os.Rename(draft, filepath.Join(dir, name)))
	}
}

// RunsInstalled reports whether a keeper runs the program that is in dir now.
func RunsInstalled(keeper int, dir string) bool {
	exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", keeper))
	return exe == filepath.Join(dir, "tasklet-keeper") // a replaced one ends in " (deleted)"
}
