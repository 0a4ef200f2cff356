//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

func (n node) resize(task *pb.Task, requests string, limits *pb.Limits) error {
	_, err := n.UpdateTaskResources(n.Ctx, &pb.UpdateTaskResourcesRequest{
		Task: client.Ref(task), Resources: request("", "", asking(requests)).GetSpec().GetResources(), Limits: limits,
	})
	return err
}

func (n node) memoryLimit(task *pb.Task) string {
	group, file := n.group(task), "memory.limit_in_bytes"
	if group.Unified {
		file = "memory.max"
	}
	text, _ := os.ReadFile(filepath.Join(group.Memory, file))
	return strings.TrimSpace(string(text))
}

func TestResourcesAreUpdatedOrElseNothingChanges(t *testing.T) {
	n := newCgroupNode(t, "--resources", "cpus:2;mem:300")
	n.launch("other", forever, asking("cpus:1"))
	task := n.launch("a", gate+"dd if=/dev/zero bs=64M count=1 2>/dev/null | { head -c1 >/dev/null; echo ready; "+forever+"; }", asking("cpus:0.5;mem:32"))
	require.NoError(t, n.resize(task, "mem:128", &pb.Limits{Cpus: new(0.75)}))
	n.Restart()
	n.open(task)
	n.awaitOutput(task, "ready")

	requireCode(t, n.resize(task, "cpus:1.5", &pb.Limits{Cpus: new(2.0)}), codes.ResourceExhausted, "no room")
	requireCode(t, n.resize(task, "cpus:1", nil), codes.InvalidArgument, "below the request")
	requireCode(t, n.resize(task, "mem:16", nil), codes.FailedPrecondition, "more than the new limit")
	spec := n.get(task).GetSpec()
	require.Equal(t, []string{"0.5", "128", "128", "1.5"}, []string{n.amount(spec.GetResources(), "cpus"), n.amount(spec.GetResources(), "mem"),
		n.amount(n.info().GetUsed(), "mem"), n.amount(n.info().GetUsed(), "cpus")})
	require.Equal(t, strconv.Itoa(128<<20), n.memoryLimit(task))
	stats, err := n.ListTaskStats(n.Ctx, &pb.ListTaskStatsRequest{})
	require.NoError(t, err)
	require.Len(t, stats.GetEntries(), 2)
	require.InDelta(t, 0.75, stats.GetEntries()[0].GetStats().GetCpuLimit()+stats.GetEntries()[1].GetStats().GetCpuLimit(), 0)

	require.NoError(t, n.resize(task, "", &pb.Limits{Mem: new(math.Inf(1))}))
	n.Restart()
	require.NotEqual(t, strconv.Itoa(128<<20), n.memoryLimit(task))
	require.True(t, math.IsInf(n.get(task).GetSpec().GetLimits().GetMem(), 1))
	n.kill(task, nil)
	n.wait(task)
	requireCode(t, n.resize(task, "mem:64", nil), codes.FailedPrecondition, "not running")
	require.Equal(t, "0", n.amount(n.info().GetUsed(), "mem"))
}

func TestAnUpdateThatACrashCutShortIsCompleted(t *testing.T) {
	n := newCgroupNode(t)
	task := n.launch("a", forever, asking("mem:32"))
	require.NoError(t, n.resize(task, "mem:96", nil))
	id := runtime.ID(task.GetIncarnation())
	wanted, err := n.Records().Get(id, "notes")
	require.NoError(t, err)
	require.NoError(t, n.resize(task, "mem:48", nil))
	n.KillDaemon()
	require.NoError(t, n.Records().Put(id, "notes", wanted)) // on record, and not yet in the cgroup
	n.Start()
	n.until("the limit is set", func() bool { return n.memoryLimit(task) == strconv.Itoa(96<<20) })
	require.Equal(t, "96", n.amount(n.info().GetUsed(), "mem"))
}

func (n node) signal(task *pb.Task, name string, all bool) error {
	_, err := n.Plain().SignalTask(n.Ctx, &pb.SignalTaskRequest{Task: client.Ref(task), Signal: name, All: all})
	return err
}

func TestSignals(t *testing.T) {
	n := newNode(t)
	const loop = "while :; do sleep 0.02; done"
	task := n.launch("a", `trap 'echo main' HUP; sh -c "trap 'echo child' HUP; echo ready; `+loop+`" & `+loop)
	n.awaitOutput(task, "ready")
	n.Restart()
	require.NoError(t, n.signal(task, " hup ", false))
	n.awaitOutput(task, "main")
	require.NotContains(t, printed(task), "child")
	require.NoError(t, n.signal(task, "1", true))
	n.awaitOutput(task, "child")
	for _, name := range []string{"", "0", "-1", "SIGNOPE", "9999"} {
		requireCode(t, n.signal(task, name, false), codes.InvalidArgument, "unknown signal")
	}
	require.NoError(t, n.signal(task, "SIGUSR1", false))
	n.Restart()
	require.Equal(t, "it was ended by SIGUSR1, which was sent at a client's request", n.wait(task).GetMessage())
	requireCode(t, n.signal(task, "HUP", false), codes.FailedPrecondition, "not running")
}

func TestSecretsReachTheTaskAndNothingElse(t *testing.T) {
	n := newNode(t, "--log-level", "debug")
	const secret = "s3cr3t-value"
	variables := []*pb.EnvironmentVariable{{Name: "KEY", Value: secret, Secret: true}, {Name: "OPEN", Value: "shown"}}
	check := scriptCheck(`echo $KEY; echo $KEY >&2; exit ${#KEY}`)
	check.GetCommand().Environment = variables
	req := request("a", gate+`echo ${#KEY}`, checkedBy(check), healthBy(check, 0, 0))
	req.Spec.Command.Environment, req.Token = variables, client.NewToken(time.Minute)
	task, err := n.try(req)
	require.NoError(t, err)
	n.Restart()
	n.awaitStatus(task, "a check after the restart has the value", func(s *pb.Status) bool { return s.GetCheck().GetExitCode() == int32(len(secret)) })
	again, err := n.try(req)
	require.NoError(t, err)
	shown := fmt.Sprint(task, again, n.get(task), n.list(true), n.ok("inspect", "a", "-o", "json"), n.ok("inspect", "a"))
	n.open(task)
	shown += fmt.Sprint(n.wait(task), n.reconcile("", "a"))
	require.Equal(t, "12\n", printed(task))
	n.awaitHistory(1)
	require.NoError(t, filepath.WalkDir(n.Dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry.Type().IsRegular() {
			text, _ := os.ReadFile(path)
			shown += string(text)
		}
		return nil
	}))
	require.Contains(t, shown, "shown")
	require.NotContains(t, shown, secret)
}

func globbed(pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	return paths
}
