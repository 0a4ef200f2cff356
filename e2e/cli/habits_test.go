//go:build linux

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPrefixNeverMakesACommandActOnAChosenID(t *testing.T) {
	n := newNode(t)
	n.ok("framework", "add", "f")
	for _, id := range []string{"web-2", "abcdef000001", "abcdef000002", "0123456789ab"} {
		n.start(id, forever)
	}
	n.start("job", forever, "--framework", "f")
	n.start("jobs", forever)
	n.start("fedcba987654", forever, "--framework", "f")

	require.Equal(t, "web-2", n.inspect("we")["id"])
	require.Contains(t, n.taskctl("logs", "we").stderr, `taking "we" for "web-2"`)
	for _, verb := range [][]string{{"kill", "web"}, {"wait", "web"}, {"signal", "web", "9"}, {"exec", "web", "true"}, {"update", "web", "--mem", "9"}, {"attach", "web"}} {
		n.refuses("did you mean web-2?", verb...)
	}
	n.refuses("2 tasks (abcdef000001, abcdef000002); give more", "kill", "abc")
	n.refuses(`the framework "f" has a task with that ID; name the framework with --framework`, "inspect", "job")
	n.refuses("`taskctl ps -a` lists", "logs", "nothing")
	n.refuses("empty", "kill", "")
	require.Len(t, strings.Fields(n.ok("ps", "-q")), 7)

	got := n.taskctl("kill", "--wait", "01", "absent", "fed", "abcdef000001")
	require.Equal(t, 1, got.code)
	require.Equal(t, 3, strings.Count(got.stdout, "TASK_KILLED"), got)
	require.Equal(t, "abcdef000002", n.inspect("abc")["id"], "a live task comes before an ended one")
	require.Equal(t, "TASK_KILLED", n.inspect("01")["state"])
}

func TestFiltersAndFormats(t *testing.T) {
	n := newNode(t)
	n.start("a", forever, "-l", "app=web", "-l", "tier=1", "--name", "no", "--health-cmd", "true", "--health-delay", "0", "--mem", "32")
	n.start("b", forever, "-l", "app=db")
	require.Equal(t, 3, n.taskctl("run", "--id", "c", "-l", "app=web", "--shell", "exit 3").code)
	require.Regexp(t, `HEALTH +NAME +COMMAND\na .* healthy +no +exec`, n.until(" healthy ", "ps"))
	for filter, want := range map[string]string{
		"": "a b", "-a": "a b c", "-l app=web": "a", "-al app=web": "a c", "-l app -l tier=1": "a", "--state FAILED": "c", "--state running,task_failed": "a b c",
		"-f exit=3": "c", "-f status=running -f health=none": "b", "-f health=healthy": "a", "-f id=a -f id=b": "a b", "-f name=n": "a", "-f image=x": "",
	} {
		require.Equal(t, want, strings.Join(strings.Fields(n.ok(append([]string{"ps", "-q"}, strings.Fields(filter)...)...)), " "), filter)
	}
	n.refuses("one of the keys", "ps", "-f", "colour=red")
	n.refuses("running", "ps", "--state", "asleep")
	require.Regexp(t, `NAME .*\na .* no +`, n.ok("ps", "-o", "wide"))
	require.Equal(t, "default\n", n.ok("framework", "ls", "-q"))
	require.Contains(t, n.ok("node", "-o", "wide"), n.DataDir)
	for _, args := range [][]string{{"ps", "-a"}, {"inspect", "a"}, {"node"}, {"framework", "ls"}, {"images"}, {"wait", "c"}, {"describe", "c"}} {
		require.YAMLEq(t, n.ok(append(args, "-o", "json")...), n.ok(append(args, "-o", "yaml")...), args)
	}
	require.Contains(t, n.ok("inspect", "a", "-o", "yaml"), "name: \"no\"\n")

	all := decode[[]object](n, "stats")
	require.Len(t, all, 2)
	require.Subset(t, all[0], object{"id": "a", "framework": "default"})
	require.Positive(t, all[1]["memoryBytes"])
	require.Regexp(t, `^ID .* CPU +DISK\na +default .* \d+% +-\nb +default .*\n$`, n.ok("stats"))
	require.Regexp(t, `^CPU TIME +THROTTLED +MEMORY +PEAK +PROCESSES `, n.ok("stats", "a"))
}

func TestEventsShowHealthAndChecks(t *testing.T) {
	n := newNode(t)
	n.ok("framework", "add", "f")
	n.fed("id: a\ncommand: "+forever+"\nhealth_check: {command: 'true', delay: 0}\ncheck: {command: exit 9, delay: 0}").ok("run", "-d", "--framework", "f", "-f", "-")
	events := n.begin("events", "--framework", "f")
	events.await("a  healthy  check: exit 9")
	require.NoError(t, events.Process.Signal(os.Interrupt))
	require.Zero(t, events.end().code)
	require.Subset(t, decode[object](n, "inspect", "--framework", "f", "a"), object{"healthy": true, "check": object{"type": "command", "exitCode": 9.0}})
}

func TestCompletion(t *testing.T) {
	n := newNode(t)
	n.ok("framework", "add", "batch")
	for _, id := range []string{"web", "work", "w$(id)"} {
		n.start(id, forever)
	}
	n.start("wide", forever, "--framework", "batch")
	n.ok("run", "--id", "was", "true")
	offered := func(args ...string) string {
		choices, _, _ := strings.Cut(n.ok(append([]string{"__complete"}, args...)...), ":")
		return strings.Join(strings.Fields(choices), " ")
	}
	require.Equal(t, "web work", offered("kill", "w"))
	require.Equal(t, "work", offered("kill", "web", ""))
	require.Equal(t, "was web work", offered("logs", ""))
	require.Equal(t, "wide", offered("logs", "--framework", "batch", ""))
	require.Equal(t, "batch", offered("ps", "--framework", "b"))
	require.Empty(t, offered("exec", "web", ""))
	n.StopDaemon()
	require.Empty(t, offered("kill", ""))
}

func TestManPagesNeedNoDaemon(t *testing.T) {
	n := idleNode(t)
	n.ok("man", n.Dir+"/man")
	page, err := os.ReadFile(filepath.Join(n.Dir, "man", "taskctl-run.1"))
	require.NoError(t, err)
	require.Contains(t, string(page), "--dry-run")
	require.NotContains(t, string(page), n.Socket, "the builder's environment is in the page")
}

func TestANameStandsForTheOnlyTaskThatHasIt(t *testing.T) {
	n := newNode(t)
	id := strings.TrimSpace(n.ok("run", "-d", "--name", "web", "--shell", forever))
	n.start("web-2", forever)
	n.start("a", forever, "--name", "twin")
	n.start("b", forever, "--name", "twin")
	require.Regexp(t, `NAME +COMMAND\n`+id+` .* web +exec`, n.ok("ps"))
	require.Equal(t, id, n.inspect("web")["id"])
	n.refuses(`"twin" is the name of 2 tasks (a, b)`, "kill", "twin")
	n.ok("kill", "--wait", "web")
	require.Equal(t, []string{"web-2", "a", "b"}, strings.Fields(n.ok("ps", "-q")))
}

func TestWhatDockerHasAndTaskletLacksIsExplained(t *testing.T) {
	n := idleNode(t)
	n.refuses("needs no removal", "rm", "-f", "a")
	n.refuses("needs no removal", "run", "--rm", "true")
	n.refuses("`taskctl describe` shows", "port", "a")
	n.refuses("--use-entrypoint", "run", "--image", "redis", "--", "--port", "1")
	n.refuses("as --tls-dir", "--endpoint", "tcp://127.0.0.1:1", "ps")
}

func TestARepeatedFlagIsNeverDropped(t *testing.T) {
	n := newNode(t)
	a := n.write("a.yaml", "{id: a, command: "+forever+"}")
	b := n.write("b.yaml", "{id: b, command: "+forever+"}")
	n.refuses(`the ID "a" is given twice, first in `+a, "apply", "-f", a, "-f", b, "-f", a)
	n.refuses("run takes one task file", "run", "-f", a, "-f", b)
	require.Empty(t, n.ok("ps", "-q"))
	n.ok("apply", "-f", a, "-f", b)
	require.Equal(t, "a\nb\n", n.ok("ps", "-q"))
	require.Regexp(t, `(?s)gpus.*31000`, n.ok("run", "--dry-run", "--resources", "ports:[31000]", "--resources", "gpus:1", "true"))
}
