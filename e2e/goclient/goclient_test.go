//go:build linux

// Package goclient tests the Go client as a program outside the checkout uses it.
package goclient

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

// codeBlock returns the first fenced block of a language in a Markdown page.
func codeBlock(t *testing.T, page, language string) string {
	t.Helper()
	_, rest, found := strings.Cut(page, "```"+language+"\n")
	require.True(t, found, "the page has no %s block", language)
	block, _, _ := strings.Cut(rest, "```")
	return block
}

func output(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	command.Stderr = &stderr
	stdout, err := command.Output()
	require.NoError(t, err, "%s: %s", command, &stderr)
	return string(stdout)
}

func TestTheProgramOfTheAPIPageRunsATask(t *testing.T) {
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	text, err := os.ReadFile(filepath.Join(checkout, "docs", "reference", "api.md"))
	require.NoError(t, err)
	page := string(text)

	parent := t.TempDir()
	dir := filepath.Join(parent, "hello")
	require.NoError(t, os.Mkdir(dir, 0o755))
	require.NoError(t, os.Symlink(checkout, filepath.Join(parent, "tasklet")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte(codeBlock(t, page, "gomod")), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(codeBlock(t, page, "go")), 0o644))

	const buildCommand = "go build -mod=mod"
	require.Contains(t, page, "`"+buildCommand+"`")
	build := exec.CommandContext(t.Context(), "sh", "-c", buildCommand)
	build.Dir = dir
	// The build is offline. What it needs is in the module cache, since this test
	// imports the client too, and was checked against our go.sum on its way there.
	build.Env = append(os.Environ(), "GOPROXY=off", "GOSUMDB=off", "GOWORK=off", "CGO_ENABLED=0")
	output(t, build)

	n := testbed.NewNode(t, testbed.Driver()).Start()
	program := exec.CommandContext(n.Ctx, filepath.Join(dir, "hello"))
	program.Env = append(os.Environ(), "TASKLET_ENDPOINT="+n.Socket)
	require.Equal(t, codeBlock(t, page, "text"), output(t, program))
	tasks, err := n.Tasks(n.Ctx, "", true)
	require.NoError(t, err)
	require.Len(t, tasks, 1)
}
