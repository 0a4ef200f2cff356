//go:build unix

package taskfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/cmd/taskctl/internal/parse"
)

func TestARestartPolicyIsReadAsPeopleWriteIt(t *testing.T) {
	for want, spellings := range map[string][]string{
		"":             {"no", `"no"`, "No", "never", "false", "null"},
		"always":       {"always", "Always ", "'always' # kept", "unless-stopped"},
		"on-failure":   {"on-failure", "OnFailure", "on_failure", "on-failure:0"},
		"on-failure:3": {"on-failure:3", `"on-failure: 3"`, "ON-FAILURE:03"},
	} {
		for _, spelling := range spellings {
			launch, err := parseText("command: x\r\nrestart: " + spelling + "\r\n")
			require.NoError(t, err, spelling)
			require.Equal(t, want, parse.RestartPolicyText(launch.Task.GetRestartPolicy()), spelling)
		}
	}
	for _, unclear := range []string{"yes", "true", "3", "always:3", `"on-failure:"`, "on-failure:-1", `""`} {
		_, err := parseText("command: x\nrestart: " + unclear)
		require.ErrorContains(t, err, "line 2: restart: ", unclear)
	}
}

func TestAFileForApplyHasSeveralDocuments(t *testing.T) {
	path := filepath.Join(t.TempDir(), "stack.yaml")
	const text = "\ufeff---\r\nid: a\r\ncommand: x\r\n\r\n--- # empty\r\n---\r\nQueue: Yes\r\ntasks: [{id: b, command: y}]\r\n---\r\n"
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	launches, err := ReadAll(path)
	require.NoError(t, err)
	require.Len(t, launches, 2)
	require.Equal(t, "a", launches[0].Task.GetId())
	require.False(t, launches[0].Queue)
	require.Equal(t, "b", launches[1].Tasks()[0].GetId())
	require.True(t, launches[1].Queue)
	_, err = Read(path)
	require.ErrorContains(t, err, "only apply takes several")
}
