package main

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPageHasFilesAndCommands(t *testing.T) {
	const page = "```yaml a.yaml\nid: a\n```\n\n```toml\nnot = 'run'\n```\n\n```console\n$ one \\\n  two\n$ three\nout\n```\n"
	require.Equal(t, []step{{file: "a.yaml", text: "id: a\n"}, {command: "one   two"}, {command: "three", text: "out\n"}}, parse(page))
}

func TestOnlyWhatVariesMayDiffer(t *testing.T) {
	shown := step{text: "ID   STATE         PID  AGE  RESTARTS\nweb  TASK_RUNNING  204  3s   1\n...\nthe end\n"}
	require.NoError(t, shown.check("ID STATE PID AGE RESTARTS\nweb TASK_RUNNING 99871 1m4s 1\nmore\nthe end\n", nil))
	require.Error(t, shown.check("ID STATE PID AGE RESTARTS\nweb TASK_FAILED 204 3s 1\nthe end\n", nil))
	require.Error(t, shown.check("ID STATE PID AGE RESTARTS\nweb TASK_RUNNING 204 3s 2\nthe end\n", nil))
	require.Error(t, shown.check(shown.text+"and more\n", nil))
}

func TestACommandMayFailOnlyWhereThePageShowsAnError(t *testing.T) {
	failure := errors.New("exit status 1")
	require.Error(t, step{}.check("", failure))
	require.NoError(t, step{text: "taskctl: no room\n"}.check("taskctl: no room\n", failure))
}
