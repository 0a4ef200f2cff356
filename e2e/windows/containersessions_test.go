//go:build windows

package windows

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
)

func inImage(steps ...string) *pb.Command {
	return &pb.Command{Argv: append([]string{"app.exe", conformance.PuppetFlag}, steps...)}
}

func TestSessionsAndGroupsOnTheFake(t *testing.T) {
	n := newFakeNode(t).start()
	piped, terminal := n.spec("piped", "echo", "count 40000"), n.spec("terminal", "size", "shout", "sleep")
	secret := withSecret(piped)
	piped.Stdin, piped.OutputRotation, terminal.Stdin, terminal.Terminal = true, &pb.OutputRotation{MaxBytes: 64 << 10}, true, true
	piped.Uris = []*pb.Uri{{Value: n.dir + `\fetched`}}
	require.NoError(t, os.WriteFile(n.dir+`\fetched`, nil, 0o644))
	members, err := n.agent.Tasks.LaunchGroup(n.ctx, &pb.LaunchTaskGroupRequest{Group: &pb.TaskGroup{
		Tasks: []*pb.TaskSpec{piped, terminal}, Volumes: []*pb.SharedVolume{{Name: "shared", ContainerPath: `C:\data`}},
	}})
	require.NoError(t, err)
	task, onTerminal := members[0], members[1]
	id, terminalID := runtime.ID(task.GetIncarnation()), runtime.ID(onTerminal.GetIncarnation())
	for _, member := range members {
		require.NotNil(t, member.GetStartTime(), member.GetStatus().GetMessage())
		sources := map[string]string{}
		for _, mount := range n.ociSpec(member.GetIncarnation()).Mounts {
			sources[mount.Destination] = filepath.Base(mount.Source)
		}
		require.Equal(t, map[string]string{`C:\mesos\sandbox`: filepath.Base(member.GetSandbox()), `C:\mesos\sandbox\shared`: "shared", `C:\data`: "shared"}, sources)
	}
	n.stop()
	kill(t, n.keeperPID(t))
	n.start()

	exec := func(command *pb.Command, streams runtime.Streams) (int, error) {
		return n.agent.Sessions.Exec(n.ctx, &pb.ExecStart{Task: client.Ref(task), Command: command}, streams)
	}
	var out strings.Builder
	command := inImage("show fetched", "env TOKEN", "env WORD", "echo", "exit 3")
	command.Environment = []*pb.EnvironmentVariable{{Name: "word", Value: "exec"}}
	code, err := exec(command, runtime.Streams{In: strings.NewReader("typed"), Out: &out})
	require.NoError(t, err)
	require.Equal(t, 3, code)
	require.Equal(t, secret+"\nexec\ntyped", out.String())
	requireUnwritten(t, n.dir, secret)
	_, err = n.rt.Exec(n.ctx, id, runtime.Launch{Shell: `echo "hi"`}, runtime.Streams{})
	require.ErrorIs(t, err, runtime.ErrRefused, "this image has no shell")
	require.ErrorContains(t, err, `cmd.exe /d /s /c "echo "hi""`)

	require.NoError(t, n.rt.Attach(n.ctx, id, runtime.Streams{In: strings.NewReader("typed\n"), Out: io.Discard}, true))
	require.Equal(t, pb.TaskState_TASK_FINISHED, n.wait(task).GetState())
	require.True(t, strings.HasSuffix(output(task), "\n39999\n"))
	require.LessOrEqual(t, len(output(task)), 16<<10)

	awaitText(t, stdout(onTerminal), "80x24")
	sizes, keys := make(chan runtime.TerminalSize, 1), make(chan error)
	sizes <- runtime.TerminalSize{Width: 99, Height: 33}
	go func() { keys <- n.rt.Attach(n.ctx, terminalID, runtime.Streams{Resize: sizes}, false) }()
	awaitText(t, n.hcs.path("sizes", onTerminal.GetIncarnation()), "99x33")
	require.NoError(t, n.rt.Attach(n.ctx, terminalID, runtime.Streams{In: strings.NewReader("typed\r")}, false))
	awaitText(t, stdout(onTerminal), "TYPED")
	require.NoError(t, n.agent.Tasks.Signal(n.ctx, &pb.SignalTaskRequest{Task: client.Ref(onTerminal), Signal: "KILL"}))
	require.NoError(t, <-keys)
	require.EqualValues(t, 137, n.wait(onTerminal).GetExitCode())
}
