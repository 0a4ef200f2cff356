//go:build linux

package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// hostile has ESC, DEL, CSI, a bidi override, a bidi isolate and a tag character.
const (
	hostile      = "a\x1b[2J\x7f\u009b2J\u202e\u2066\U000e0041z"
	hostileID    = "a\u202e\u2066z"
	anyOfHostile = "[\x1b\x7f\u009b\u202e\u2066\U000e0041]"
)

func TestNoFormatPassesControlCharactersOn(t *testing.T) {
	n := newNode(t)
	n.ok("framework", "add", hostileID, "--name", hostile)
	run := []string{"run", "--framework", hostileID, "--id", hostileID, "--name", hostile, "-l", hostile + "=" + hostile, "-e", "A=\u202e\nline", "-e", "B=\u2066"}
	script := []string{"sh", "-c", `echo "$0"; exit 1`, hostile}
	require.Equal(t, hostile+"\n", n.taskctl(slices.Concat(run, script)...).stdout, "the task's own output stays as it is")
	for _, format := range []string{"table", "wide", "json", "yaml"} {
		for _, args := range [][]string{
			{"ps", "-a"}, {"ps", "-aq"}, {"inspect", hostileID}, {"describe", hostileID}, {"wait", hostileID}, {"reconcile"}, {"framework", "ls"},
			{"inspect", hostile}, {"run", "--", hostile}, {"rmi", hostile}, {"run", "-f", hostile}, slices.Concat(run, []string{"--dry-run"}, script),
		} {
			got := n.taskctl(append([]string{"-o", format, "--framework", hostileID}, args...)...)
			assert.NotEmpty(t, got.stdout+got.stderr)
			assert.NotRegexp(t, anyOfHostile, got.stdout+got.stderr, "%s %q", format, args)
		}
		events := n.begin("events", "-o", format, "--framework", hostileID)
		events.await("TASK_FAILED")
		assert.NotRegexp(t, anyOfHostile, events.interrupt().stdout, format)
	}
	for format, unmarshal := range map[string]func([]byte, any) error{"json": json.Unmarshal, "yaml": yaml.Unmarshal} {
		var task object
		require.NoError(t, unmarshal([]byte(n.ok("inspect", "--framework", hostileID, hostileID, "-o", format)), &task))
		require.Subset(t, task, object{"id": hostileID, "name": hostile, "labels": object{hostile: hostile}, "env": object{"A": "\u202e\nline", "B": "\u2066"}})
	}
	require.Equal(t, `a\u202e\u2066z | b`+"\n", n.fed(`tasks: [{id: "`+hostileID+`", command: echo b}]`).ok("run", "-f", "-"))
	require.Equal(t, 1, strings.Count(n.fed(`{command: x, env: {"a\ntaskctl: b": []}}`).taskctl("run", "-f", "-").stderr, "\n"))
}

func TestNoPasswordOfAURLIsShown(t *testing.T) {
	n := idleNode(t)
	const url = "https://me:hunter2@files.example/a"
	for _, args := range [][]string{
		{"--uri", url, "true"}, {"--uri", "https://hunter2@files.example/a", "true"}, {"--uri", "https://files.example/a?sig=hunter2", "true"},
		{"--uri", "ftp://me:hunter2@files.example/a", "true"}, {"-e", "DB=postgres://me:hunter2@db:5432/a", "true"}, {"curl", url}, {"--shell", "curl " + url},
		{"--image", "me:hunter2@registry.example/a"}, {"--mem", url, "true"}, {"-f", url}, {"--endpoint", "tcp://me:hunter2@node:1", "true"},
		{"-f", n.write("key.yaml", "command: x\nuris:\n- "+url+": b")},
	} {
		for _, format := range []string{"json", "yaml"} {
			got := n.taskctl(append([]string{"run", "--dry-run", "-o", format}, args...)...)
			assert.Regexp(t, "^taskctl: |REDACTED", got.stdout+got.stderr, args)
			assert.NotContains(t, got.stdout+got.stderr, "hunter2", args)
		}
	}
	n.fed(n.ok("run", "--dry-run", "--uri", url, "true")).refuses("where --dry-run left out part of a URL", "run", "--dry-run", "-f", "-")
	const harmless = "curl http://host:8080/a@b?c=d https://me:$TOKEN@host ssh://git@host"
	require.Contains(t, n.ok("run", "--dry-run", "--shell", harmless), harmless)
}

func TestPathsThatNoShellExpanded(t *testing.T) {
	n := newNode(t)
	socket, err := filepath.Rel(n.Dir, n.Socket)
	require.NoError(t, err)
	n.env = append(n.env, "HOME="+n.Dir, "TASKLET_ENDPOINT=unix://~/"+socket)
	n.write("token", "abc")
	n.write("task.yaml", "command: echo $A $B $C\nsecrets: {A: {from_file: ~/token}, B: {from_file: $HOME/token}}")
	require.Equal(t, "abc abc abc\n", n.ok("run", "--file=~/task.yaml", "--secret-file", "C=~/token"))
	n.ok("ps", "--endpoint=${HOME}/"+socket)
	require.Equal(t, n.Dir+"/pki/clients/c\n", n.ok("certs", "~/pki", "--client", "c"))
	n.refuses(n.Dir+"/absent/", "ps", "--endpoint=tcp://127.0.0.1:1", "--tls-dir=~/absent")
	n.refuses(n.Dir+"/absent.tar", "import", "~/absent.tar")
	n.refuses("$XDG_RUNTIME_DIR is not expanded", "ps", "--endpoint=$XDG_RUNTIME_DIR/a.sock")
	for file, remedy := range map[string]string{
		"uris: ~/a":                              `would be "` + n.Dir + `/a"`,
		"uris: $HOME/a":                          `would be "` + n.Dir + `/a"`,
		"uris: file://~/a":                       "must be an absolute path",
		"uris: [{value: /a, output_file: ~/a}]":  "inside the sandbox",
		"volumes: ['~root/a:/a']":                "write the path in full",
		"volumes: ['$PWD/a:/a']":                 "$PWD is not expanded",
		"volumes: ['/a:~/a']":                    "two absolute paths",
		"env: {A: {from_file: ~no-such-user/a}}": "no such user",
	} {
		n.fed("image: a\n"+file).refuses(remedy, "run", "--dry-run", "-f", "-")
	}
	_, err = os.Stat("~")
	require.ErrorIs(t, err, os.ErrNotExist)
}
