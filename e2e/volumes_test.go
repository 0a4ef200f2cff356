//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/volumes"
	"tasklet/server/model"
)

func withVolume(name string) option {
	return func(r *pb.LaunchTaskRequest) {
		r.Spec.Volumes = append(r.Spec.Volumes, &pb.VolumeMount{Name: name, Path: name})
	}
}

func (n node) volumePath(name string) string {
	return decode[object](n.t, n.ok("volume", "inspect", "-o", "json", name))["path"].(string)
}

func (n node) requireFails(text string, args ...string) {
	n.t.Helper()
	got := n.taskctl(args...)
	require.NotZero(n.t, got.code, got.stdout)
	require.Contains(n.t, got.stderr, text)
}

func TestAVolumeOutlivesTasksCollectionAndAReboot(t *testing.T) {
	n := newNode(t, "--gc-delay", "1ms", "--gc-interval", "50ms")
	first := n.launch("first", "umask 077; mkdir db/private; echo one >db/private/rows", withVolume("db"))
	require.Equal(t, finished, n.wait(first).GetState())
	n.until("the sandbox is collected", func() bool { return len(globbed(first.GetSandbox())) == 0 })
	n.KillDaemon()
	n.Purge()
	n.Start()

	// Where there are dynamic users this is another one, and PostgreSQL would check that it owns the files.
	second := n.launch("second", "test -O db -a -O db/private/rows && echo two >>db/private/rows; echo ready; "+forever, withVolume("db"))
	n.awaitOutput(second, "ready")
	require.Equal(t, "one\ntwo\n", n.ok("exec", "second", "cat", "db/private/rows"))
	require.Regexp(t, `\ndb .* second\n`, n.ok("volume", "ls"))
	n.requireFails(`in use by the task "second"`, "volume", "rm", "db")

	n.ok("kill", "--wait", "second")
	n.ok("volume", "rm", "db")
	require.Empty(t, n.ok("volume", "ls", "-q"))
	require.Empty(t, globbed(n.DataDir+"/volumes/*"))
	n.requireFails(`there is no volume "db"`, "volume", "inspect", "db")
}

func TestAVolumeHasTheRightOwner(t *testing.T) {
	n := newRootNode(t)
	run := func(script string, flags ...string) string {
		t.Helper()
		return n.ok(append(append([]string{"run"}, flags...), "--shell", script)...)
	}
	// A link in the volume must not pass its target on to the next user.
	outside := filepath.Join(n.Dir, "outside")
	require.NoError(t, os.WriteFile(outside, nil, 0o644))
	run("umask 077; echo secret >db/file; ln -s "+outside+" db/link; printf '#!/bin/sh\necho hi\n' >db/tool; chmod +x db/tool", "-v", "db")
	require.Equal(t, "secret\n", run("! touch in/here/new 2>&- && cat in/here/file", "-v", "db:in/here:ro"))
	require.Equal(t, "hi\n", n.ok("run", "-v", "db", "db/tool"))
	require.Equal(t, "nobody\nroot\n", run("stat -Lc %U db/file db/link", "-v", "db", "--user", "nobody"))
	require.Equal(t, "nobody\n", run("stat -c %U db/file", "-v", "db", "--user", "root"), "a backup takes nothing")
	require.Equal(t, "nobody\n", run("stat -c %U db/file", "-v", "db:db:ro"), "nor does a reader")
	run("! ls "+n.volumePath("db"), "--user", "nobody")

	// A running service keeps its files from another user, and shares them with other dynamic users.
	service := n.launch("service", "echo ready; "+gate+"echo service >>db/file", withVolume("db"))
	n.awaitOutput(service, "ready")
	run("! cat db/file", "-v", "db", "--user", "nobody")
	run("echo visitor >>db/file", "-v", "db")
	n.open(service)
	require.Equal(t, finished, n.wait(service).GetState())
	require.Equal(t, "secret\nvisitor\nservice\n", run("cat db/file", "-v", "db"))
}

func TestAVolumeHidesNoFetchedFile(t *testing.T) {
	n := newNode(t)
	n.requireFails("a URI has put files at its path", "run", "--uri", "/etc/passwd", "-v", "db:passwd", "true")
	n.requireFails("its path must be relative, as in db:data", "run", "-v", "db:/var/data", "true")
}

func TestALimitedClientHasVolumesOfItsOwn(t *testing.T) {
	n := newLimitedNode(t)
	ci := func(args ...string) []string { return n.as("ci", append([]string{"--framework", "ci"}, args...)...) }
	n.ok(n.as("ci", "framework", "add", "ci")...)
	n.ok("run", "-v", "db", "-v", "private", "touch", "db/operator")
	require.Equal(t, "ci\n", n.ok(ci("run", "-v", "db", "--shell", "touch db/ci; ls db")...))
	require.Equal(t, "db\n", n.ok(ci("volume", "ls", "-q")...))
	n.requireFails("there is no volume", ci("volume", "rm", "private")...)
	n.requireFails("may not use the volumes of", ci("volume", "inspect", "--owner", "mesos:alice", "db")...)

	file := filepath.Join(n.Dir, "task.yaml")
	require.NoError(t, os.WriteFile(file, []byte("command: ls db\nvolumes: {name: db, path: db, owner: 'client:ci'}"), 0o644))
	require.Equal(t, "ci\n", n.ok("run", "-f", file), "the operator reaches every volume")
	n.ok(n.as("default", "framework", "add", "default:x")...)
	n.requireFails("may not use the volumes of", n.as("default", "--framework", "default:x", "run", "-f", file)...)

	n.launch("planted", forever, in("ci"), unprivileged, withVolume("private"))
	n.requireFails("has another's volume", ci("exec", "planted", "true")...)
	n.ok(ci("volume", "rm", "db")...)
	require.Equal(t, "operator\n", n.ok("run", "-v", "db", "ls", "db"))
}

func TestAFloodOfAVolumeEndsItsWriterAndRemovesNothing(t *testing.T) {
	n := newSmallNode(t)
	n.run("fill", "fallocate -l 36M big/file", withVolume("big"))
	n.KillDaemon()
	require.NoError(t, os.Remove(n.DataDir+"/disk-survey.json"))
	n.Start()
	n.awaitSurvey(func(survey model.DiskSurvey) bool {
		return survey.Holders[volumes.Key{Name: "big"}.ID()].Used.Bytes > 0
	})

	// What a volume had before is no growth of the task that mounts it.
	quiet := n.launch("quiet", forever, withVolume("big"))
	flood := n.launch("flood", "yes >small/file; "+forever, withVolume("small"))
	n.requireOutOfDisk(flood, "in a named volume")
	require.Equal(t, running, n.state(quiet))
	require.FileExists(t, n.volumePath("small")+"/file")
}
