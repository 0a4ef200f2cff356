//go:build linux

package launchapi

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime/record"
)

func TestOnlyAFailureToWriteItsStateMeansThatCrunMayHaveRunTheContainer(t *testing.T) {
	c := record.Container{Runtime: []string{"/usr/bin/crun"}, Bundle: t.TempDir()}
	log := filepath.Join(c.Bundle, RuntimeLog)
	for message, mayHaveRun := range map[string]bool{
		"write file `status file`: No space left on device": true,
		"executable file `absent` not found in $PATH":       false,
	} {
		require.NoError(t, os.WriteFile(log, []byte(`{"level": "error", "msg": "`+message+`"}`), 0o600))
		require.Equal(t, mayHaveRun, FailedOnFullDisk(c, RuntimeError(c.Runtime[0], log)), message)
	}
}
