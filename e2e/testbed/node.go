//go:build linux

package testbed

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

// Node is an instance with a real taskletd.
type Node struct {
	Instance
	*client.Client
	// Ctx ends with the test, or after three times the Patience.
	Ctx    context.Context
	Socket string
	// Bin and Flags apply from the next Start.
	Bin   string
	Flags []string
	// AfterPurge, if set, looks at what the test has left.
	AfterPurge func()

	// Conn has none of the client's help: no retry, and no launch token.
	Conn *grpc.ClientConn

	tb     testing.TB
	daemon *exec.Cmd
	exited chan struct{}
	// keeperLock is held from KillBoth until the next daemon.
	keeperLock *os.File
}

// NewNode prepares a node, which is purged when the test ends.
func NewNode(tb testing.TB, driver string, flags ...string) *Node {
	tb.Helper()
	n := &Node{Instance: NewInstance(tb, driver), Bin: Bin, Flags: flags, tb: tb}
	n.Socket = filepath.Join(n.Dir, "api.sock")
	var cancel context.CancelFunc
	n.Ctx, cancel = context.WithTimeout(tb.Context(), 3*Patience)
	var err error
	n.Client, err = client.New(n.Socket, client.Options{Patience: Patience})
	require.NoError(tb, err)
	n.Conn, err = grpc.NewClient("unix://"+n.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, MaxDelay: 10 * time.Millisecond}, MinConnectTimeout: Patience}))
	require.NoError(tb, err)
	tb.Cleanup(func() {
		cancel()
		_, _ = n.Close(), n.Conn.Close()
		crashed := n.daemon != nil && !n.Running()
		n.KillDaemon()
		if log := n.Log(); tb.Failed() || crashed {
			keeperLog, _ := os.ReadFile(filepath.Join(n.RunDir, "keeper.log"))
			tb.Logf("taskletd's log:\n%s\nthe keeper's log:\n%s", log[max(len(log)-20_000, 0):], keeperLog)
		}
		if n.Purge(); n.AfterPurge != nil {
			n.AfterPurge()
		}
		require.False(tb, crashed, "taskletd exited by itself")
	})
	return n
}

// Plain is the bare stub, once it has noticed any restart.
func (n *Node) Plain() pb.TaskServiceClient {
	stub := pb.NewTaskServiceClient(n.Conn)
	_, _ = stub.GetNode(n.Ctx, &pb.GetNodeRequest{})
	return stub
}

// Args are the daemon's arguments.
func (n *Node) Args(extra ...string) []string {
	args := []string{"--config=", "--socket", n.Socket, "--run-dir", n.RunDir, "--data-dir", n.DataDir,
		"--cgroup-driver", n.Driver, "--cgroup-root", n.CgroupRoot}
	return append(append(args, n.Flags...), extra...)
}

// Command makes a taskletd for this node.
func (n *Node) Command(extra ...string) *exec.Cmd {
	_ = n.keeperLock.Close()
	return exec.Command(filepath.Join(n.Bin, "taskletd"), n.Args(extra...)...)
}

// Start starts the daemon, and waits until it listens.
func (n *Node) Start() *Node {
	n.tb.Helper()
	log, err := os.OpenFile(filepath.Join(n.Dir, "taskletd.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(n.tb, err)
	defer log.Close()
	daemon, exited := n.Command(), make(chan struct{})
	daemon.Stderr, daemon.Env = log, append(os.Environ(), "DAEMON_SECRET=1")
	daemon.ExtraFiles = []*os.File{nil, nil, nil, nil, log} // as a careless parent would leak
	require.NoError(n.tb, daemon.Start())
	go func() {
		_ = daemon.Wait()
		close(exited)
	}()
	n.daemon, n.exited = daemon, exited
	for deadline := time.Now().Add(Patience); ; time.Sleep(2 * time.Millisecond) {
		if listenerOf(n.tb, n.Socket) == daemon.Process.Pid {
			return n
		}
		require.True(n.tb, n.Running() && time.Now().Before(deadline), "taskletd did not start")
	}
}

// Running reports whether the daemon that was last started still runs.
func (n *Node) Running() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.daemon != nil
	}
}

// DaemonPID is the running daemon's.
func (n *Node) DaemonPID() int { return n.daemon.Process.Pid }

// KillDaemon sends SIGKILL.
func (n *Node) KillDaemon() { n.signal(syscall.SIGKILL) }

// StopDaemon sends SIGTERM, and expects a clean exit.
func (n *Node) StopDaemon() {
	n.tb.Helper()
	daemon := n.daemon
	n.signal(syscall.SIGTERM)
	require.True(n.tb, daemon.ProcessState.Success(), "taskletd ended with %v", daemon.ProcessState)
}

func (n *Node) signal(signal os.Signal) {
	if n.daemon != nil {
		_ = n.daemon.Process.Signal(signal)
		<-n.exited
		n.daemon = nil
	}
}

// Restart kills the daemon and starts another.
func (n *Node) Restart() {
	n.tb.Helper()
	n.KillDaemon()
	n.Start()
}

// Purge leaves only the files, as a reboot does. The daemon must be down.
func (n *Node) Purge() {
	n.tb.Helper()
	output, err := n.Command("--purge").CombinedOutput()
	require.NoError(n.tb, err, "%s", output)
}

// Log is what all the node's daemons have logged.
func (n *Node) Log() string {
	text, _ := os.ReadFile(filepath.Join(n.Dir, "taskletd.log"))
	return string(text)
}
