//go:build linux

package e2e

import (
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
)

// saver stands for a database that a shell runs. On SIGTERM it takes until its gate is opened to save.
const saver = `mkfifo gate; sh -c "trap 'echo saving; read _ <gate; echo saved; exit' TERM; echo ready; while :; do sleep 0.02; done"; echo too far`

func TestTheGracePeriodOutlastsTheShell(t *testing.T) {
	n := newNode(t)
	for name, meanwhile := range map[string]func(){
		"calm":           func() {},
		"daemon killed":  n.Restart,
		"keeper upgrade": n.upgradeKeeper,
	} {
		task := n.launch(name, saver, withGrace(time.Hour), rotatedAt(1<<20))
		n.awaitOutput(task, "ready")
		n.kill(task, nil)
		n.awaitOutput(task, "saving")
		n.awaitReaped(task)
		n.awaitNotes(task, "delivered") // A daemon that dies before that signals again.
		meanwhile()
		require.Equal(t, killing, n.state(task), name)
		n.open(task)
		require.Equal(t, "killed on request; it was ended by SIGTERM", n.wait(task).GetMessage(), name)
		require.Equal(t, "ready\nsaving\nsaved\n", printed(task), name)
	}
}

func (n node) upgradeKeeper() {
	keeper := n.KeeperPID(n.t)
	n.StopDaemon()
	n.Bin = n.Dir + "/bin"
	testbed.Install(n.t, testbed.Bin, n.Bin)
	n.Start()
	n.until("the keeper runs the new program", func() bool { return testbed.RunsInstalled(keeper, n.Bin) })
}

func TestTheGracePeriodEndsForEveryProcess(t *testing.T) {
	n := newNode(t)
	task := n.launch("a", `sh -c 'trap "" TERM; echo $$; `+forever+`'; echo too far`, withGrace(time.Hour))
	program := n.printedPID(task)
	n.kill(task, nil)
	n.awaitReaped(task)
	require.Equal(t, killing, n.state(task))
	require.True(t, testbed.Alive(program))
	n.kill(task, graceOf(0))
	require.Equal(t, killed, n.wait(task).GetState())
	n.until("the program is dead", func() bool { return !testbed.Alive(program) })
}

// A child that the kill missed would hold its task for the whole hour.
func TestAKillReachesAChildThatIsBeingForked(t *testing.T) {
	n := newNode(t)
	for i := range 20 {
		task := n.launch(strconv.Itoa(i), "for i in $(seq 200); do sleep 3600 & done; wait", withGrace(time.Hour))
		n.kill(task, nil)
		require.Equal(t, killed, n.wait(task).GetState())
	}
}

// systemd sends SIGTERM to every process of a task when the host shuts down.
func TestAStopByAnotherHandHasTheGracePeriodToo(t *testing.T) {
	n := newNode(t)
	patient := n.launch("patient", saver, withGrace(time.Hour))
	hasty := n.launch("hasty", saver, withGrace(100*time.Millisecond))
	for _, task := range []*pb.Task{patient, hasty} {
		n.awaitOutput(task, "ready")
		require.NoError(t, unix.Kill(-int(task.GetPid()), unix.SIGTERM))
		n.awaitReaped(task)
	}
	require.Equal(t, failed, n.wait(hasty).GetState())
	require.Equal(t, running, n.state(patient))
	n.open(patient)
	require.Equal(t, "it was ended by SIGTERM, which tasklet did not send", n.wait(patient).GetMessage())
	require.Contains(t, printed(patient), "saved")
}

func TestASignalReachesTheProgramThatTheShellRuns(t *testing.T) {
	n := newNode(t)
	const server = `sh -c "trap 'echo reloaded' HUP; echo ready; while :; do sleep 0.02; done 2>/dev/null"`
	for name, script := range map[string]string{
		"alone":         server,
		"in a list":     "cd / && " + server + "; echo too far",
		"in a subshell": "(" + server + "; echo too far); echo too far",
		"in a pipeline": server + " | cat",
		"awaited":       server + " & wait",
	} {
		task := n.launch(name, script)
		n.awaitOutput(task, "ready\n")
		require.NoError(t, n.signal(task, "HUP", false))
		n.awaitOutput(task, "reloaded\n")
		require.Equal(t, running, n.state(task), name)
		require.Equal(t, "ready\nreloaded\n", printed(task), name)
	}

	all := n.launch("all", server+"; echo too far")
	n.awaitOutput(all, "ready\n")
	require.NoError(t, n.signal(all, "HUP", true))
	n.awaitOutput(all, "reloaded\n")
	require.Equal(t, running, n.state(all))

	deaf := n.launch("deaf", `sh -c "trap '' HUP; echo ready; `+forever+`"; echo too far`)
	n.awaitOutput(deaf, "ready")
	require.NoError(t, n.signal(deaf, "HUP", false))
	require.NoError(t, n.signal(deaf, "USR1", false))
	require.Equal(t, "it was ended by SIGUSR1, which was sent at a client's request", n.wait(deaf).GetMessage())
	require.Equal(t, "ready\n", printed(deaf))
}

func TestALaunchIsGivenUpAfterFiveDeathsOfTheDaemon(t *testing.T) {
	n := newNode(t)
	server := serveFile(t, []byte("half and half"))
	task := n.beginFetch("a", "touch "+n.Dir+"/ran", &pb.Uri{Value: server.URL + "/file"})
	requests := int32(0)
	awaitFetch := func() {
		requests++
		n.until("the fetch is under way", func() bool { return server.requests.Load() == requests })
	}
	for range 6 { // A stop in good order is no death.
		awaitFetch()
		n.StopDaemon()
		n.Start()
	}
	for range 5 {
		awaitFetch()
		n.Restart()
	}
	requireLaunchFailed(t, n.wait(task), "taskletd died 5 times while its launch was under way")
	require.Equal(t, requests, server.requests.Load())
	_, err := os.Stat(n.Dir + "/ran")
	require.ErrorIs(t, err, os.ErrNotExist)
}
