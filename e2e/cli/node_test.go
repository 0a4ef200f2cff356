//go:build linux

// Package cli tests taskctl as people and scripts use it, against a real daemon.
package cli

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
	"tasklet/runtime/conformance/transcript"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

const forever = "exec sleep 3600"

type node struct {
	*testbed.Node
	t *testing.T
	// env is added to taskctl's environment, and input is its standard input.
	env   []string
	input string
}

// idleNode has no daemon yet.
func idleNode(t *testing.T, flags ...string) node {
	t.Parallel()
	n := testbed.NewNode(t, testbed.Driver(), append([]string{"--resources", "cpus:8;mem:4Gi;disk:4Gi"}, flags...)...)
	return node{Node: n, t: t, env: []string{"TASKLET_ENDPOINT=" + n.Socket, "PATH=" + n.Bin + ":" + os.Getenv("PATH"), "NO_COLOR="}}
}

func newNode(t *testing.T, flags ...string) node {
	n := idleNode(t, flags...)
	n.Start()
	return n
}

func (n node) with(variables ...string) node {
	n.env = append(variables, n.env...)
	return n
}

func (n node) fed(input string) node {
	n.input = input
	return n
}

func (n node) command(args ...string) *exec.Cmd {
	command := exec.CommandContext(n.Ctx, filepath.Join(n.Bin, "taskctl"), args...)
	command.Env = append(os.Environ(), n.env...)
	return command
}

type result struct {
	stdout, stderr string
	code           int
}

func (n node) taskctl(args ...string) result {
	p := n.begin(args...)
	go func() { _, _ = io.WriteString(p.input, n.input); _ = p.input.Close() }()
	return p.end()
}

func (n node) ok(args ...string) string {
	n.t.Helper()
	got := n.taskctl(args...)
	require.Zero(n.t, got.code, "%v: %s%s", args, got.stdout, got.stderr)
	return got.stdout
}

// refuses checks that taskctl says only why it will not.
func (n node) refuses(cause string, args ...string) {
	n.t.Helper()
	got := n.taskctl(args...)
	require.Equal(n.t, result{"", got.stderr, 1}, got, args)
	require.Contains(n.t, got.stderr, cause, args)
}

// start runs a shell script as a task, with more flags.
func (n node) start(id, script string, flags ...string) {
	n.t.Helper()
	n.ok(append(append([]string{"run", "-d", "--id", id, "--shell"}, flags...), "--", script)...)
}

// object is JSON as a script sees it.
type object = map[string]any

func decode[T object | []object](n node, args ...string) (value T) {
	n.t.Helper()
	text := n.ok(append([]string{"-o", "json"}, args...)...)
	require.NoError(n.t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func (n node) inspect(id string) object { return decode[object](n, "inspect", id) }

// until waits for a command's output to have some text, and returns it.
func (n node) until(text string, args ...string) (output string) {
	n.t.Helper()
	defer func() { require.Contains(n.t, output, text) }()
	testbed.Eventually(n.t, "taskctl shows "+text, func() bool {
		output = n.taskctl(args...).stdout
		return strings.Contains(output, text)
	})
	return output
}

func (n node) write(name, text string) string {
	path := filepath.Join(n.Dir, name)
	require.NoError(n.t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

// gate is a shell fragment that waits until the test has written a file of that name.
func (n node) gate(name string) string {
	return "until [ -e " + filepath.Join(n.Dir, name) + " ]; do sleep 0.02; done; "
}

// process is a taskctl that is running.
type process struct {
	*exec.Cmd
	t              *testing.T
	input          io.WriteCloser
	stdout, stderr transcript.Buffer
}

func (n node) begin(args ...string) *process {
	p := &process{Cmd: n.command(args...), t: n.t}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	var err error
	p.input, err = p.StdinPipe()
	require.NoError(n.t, err)
	require.NoError(n.t, p.Start())
	return p
}

func (p *process) say(text string) {
	_, err := io.WriteString(p.input, text)
	require.NoError(p.t, err)
}

func (p *process) await(text string) {
	p.t.Helper()
	defer func() { require.Contains(p.t, p.stdout.String(), text, p.stderr.String()) }()
	testbed.Eventually(p.t, "taskctl prints "+text, func() bool { return strings.Contains(p.stdout.String(), text) })
}

func (p *process) end() result {
	_ = p.Wait()
	return result{p.stdout.String(), p.stderr.String(), p.ProcessState.ExitCode()}
}
