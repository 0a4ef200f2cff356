//go:build linux

// Package chaos puts a real node through traffic and faults, and has the checker
// judge what came of it. It needs a test bed, and programs that were built with
// crash points: see docs/internals/reliability.md.
package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/podbed"
	"tasklet/e2e/relay"
	"tasklet/e2e/testbed"
)

func TestMain(m *testing.M) { os.Exit(relay.Main(m)) }

// slots is a resource of the node's that is scarce enough for launches to be refused.
const slots = 12

// world is a node, its clients and their history.
type world struct {
	*podbed.Node
	t      *testing.T
	tasks  pb.TaskServiceClient
	pods   cri.RuntimeServiceClient
	images cri.ImageServiceClient
	points *points

	// patience bounds each call with its repeats, and the wait for the node to be clean.
	patience  time.Duration
	tokenLife time.Duration
	began     time.Time
	history   *os.File
	names     atomic.Int64
	// keeper is the one that was there after the last fault, and 0 while a scene replaces it.
	keeper int
	// baseline is the first census.
	baseline map[string]int

	// booting guards bootID and boot, which ends with a reboot and takes the kubelet's calls with it.
	booting  sync.RWMutex
	bootID   string
	boot     context.Context
	powerOff context.CancelFunc
	// background has the schedulers.
	background sync.WaitGroup
}

// newWorld starts a node from the programs in a folder.
func newWorld(t *testing.T, programs string) *world {
	n := podbed.New(t, "--resources", fmt.Sprintf("cpus:100;mem:100Gi;slots:%d", slots))
	w := &world{
		Node: n, t: t, tasks: pb.NewTaskServiceClient(n.Conn), pods: cri.NewRuntimeServiceClient(n.Conn), images: cri.NewImageServiceClient(n.Conn),
		patience: *patience, tokenLife: 3 * time.Second, began: time.Now(),
	}
	w.install(programs)
	w.points = newPoints(t, n.Bin)
	for _, dir := range []string{n.RunDir, n.DataDir} {
		require.NoError(t, os.Mkdir(dir, 0o711))
		require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, diskSize+",mode=711"))
	}
	checkLeftovers := n.AfterPurge
	n.AfterPurge = func() {
		defer func() { _, _ = unix.Unmount(n.RunDir, unix.MNT_DETACH), unix.Unmount(n.DataDir, unix.MNT_DETACH) }()
		checkLeftovers()
	}
	var err error
	w.history, err = os.OpenFile(filepath.Join(n.Dir, "history"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err == nil {
		err = w.history.Chmod(0o666) // Every task appends to it, each as a user of its own.
	}
	require.NoError(t, err)

	w.powerOn()
	// The test bed has mounts of its own, so only its processes see this.
	require.NoError(t, unix.Mount(w.bootIDFile(), kernelBootID, "", unix.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(kernelBootID, unix.MNT_DETACH)) })
	w.Start()
	w.keeper = w.KeeperPID(t)
	t.Cleanup(func() {
		w.background.Wait()
		w.keepEvidence()
		require.NoError(t, w.history.Close())
	})
	for _, f := range standing[1:] {
		require.True(t, w.register(f))
		w.background.Go(func() { w.schedule(t.Context(), f) })
	}
	w.pull(w.Busybox)
	return w
}

const kernelBootID = "/proc/sys/kernel/random/boot_id"

func (w *world) bootIDFile() string { return filepath.Join(w.Dir, "boot_id") }

// powerOn begins a boot with a new ID.
func (w *world) powerOn() {
	w.boot, w.powerOff = context.WithCancel(w.t.Context())
	w.bootID = uuid.NewString()
	require.NoError(w.t, os.WriteFile(w.bootIDFile(), []byte(w.bootID+"\n"), 0o644))
}

func (w *world) newToken() *pb.LaunchToken {
	w.booting.RLock()
	defer w.booting.RUnlock()
	token := client.NewToken(w.tokenLife)
	token.BootId = w.bootID
	return token
}

// ociRuntime is the name of the one under test, by which the node tells runc from crun.
func ociRuntime() string { return filepath.Base(podbed.OCIRuntime()) }

// install gives the node programs of its own, and an OCI runtime and a plugin that can be made to hang.
func (w *world) install(programs string) {
	w.Bin = filepath.Join(w.Dir, "bin")
	require.NoError(w.t, os.CopyFS(w.Bin, os.DirFS(programs)))
	for name, original := range map[string]string{ociRuntime(): podbed.OCIRuntime(), "bridge": "/usr/lib/cni/bridge"} {
		script := fmt.Sprintf("#!/bin/sh\nwhile [ -e $0.hangs ]; do sleep 0.05; done\nexec %s \"$@\"\n", original)
		require.NoError(w.t, os.WriteFile(filepath.Join(w.Bin, name), []byte(script), 0o755))
	}
	w.Flags = append(w.Flags, "--oci-runtime", filepath.Join(w.Bin, ociRuntime()), "--cni-bin-dir", w.Bin+",/usr/lib/cni")
}

func (w *world) newName(prefix string) string { return fmt.Sprint(prefix, w.names.Add(1)) }

func (w *world) thisBoot() context.Context {
	w.booting.RLock()
	defer w.booting.RUnlock()
	return w.boot
}

// log appends an event in one write, as the tasks do.
func (w *world) log(e checker.Event) {
	e.Millis = time.Since(w.began).Milliseconds()
	line, err := json.Marshal(e)
	if err == nil {
		_, err = w.history.Write(append(line, '\n'))
	}
	assert.NoError(w.t, err)
}

func (w *world) mark(kind checker.Kind, name string) { w.log(checker.Event{Kind: kind, Task: name}) }

type rpc[Q, A any] func(context.Context, Q, ...grpc.CallOption) (A, error)

// insist repeats a call, as a scheduler or the kubelet does, until it succeeds,
// fails with one of the final codes, or ctx ends. A call that never does is a violation.
func insist[Q, A any](ctx context.Context, w *world, name string, call rpc[Q, A], request Q, final ...codes.Code) (A, error) {
	bounded, cancel := context.WithTimeout(ctx, w.patience)
	defer cancel()
	var last error
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		answer, err := call(bounded, request)
		switch {
		case err == nil, ctx.Err() != nil, slices.Contains(final, status.Code(err)):
			return answer, err
		case bounded.Err() != nil:
			w.log(checker.Event{Kind: checker.Stuck, Task: name, Text: fmt.Sprintf("%T never succeeded: %v, after %v", request, err, last)})
			return answer, err
		case status.Code(err) != codes.Unavailable && (last == nil || last.Error() != err.Error()):
			w.log(checker.Event{Kind: checker.Note, Task: name, Text: fmt.Sprintf("%T: %v", request, err)})
		}
		last = err
		time.Sleep(pause)
	}
}

// await reports whether done came true in time.
func (w *world) await(ctx context.Context, done func() bool) bool {
	deadline := time.Now().Add(w.patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

func (w *world) keeperLog() string {
	text, _ := os.ReadFile(filepath.Join(w.RunDir, "keeper.log"))
	return string(text)
}

// requireNoCrash fails if either program has died by itself.
func (w *world) requireNoCrash() {
	require.True(w.t, w.Running(), "the daemon exited by itself")
	require.True(w.t, w.keeper == 0 || testbed.Alive(w.keeper), "the keeper %d exited by itself", w.keeper)
}

func (w *world) requireCleanLogs() {
	logs := w.Log() + w.keeperLog()
	for _, sign := range []string{"DATA RACE", "panic: ", "fatal error: "} {
		if at := strings.Index(logs, sign); at >= 0 {
			w.t.Fatalf("a log has:\n%.5000s", logs[at:])
		}
	}
}

// judge has the checker read the history so far.
func (w *world) judge() checker.Report {
	w.requireNoCrash()
	w.requireCleanLogs()
	file, err := os.Open(w.history.Name())
	require.NoError(w.t, err)
	defer file.Close()
	events, err := checker.Read(file)
	require.NoError(w.t, err)
	return checker.Check(events, checker.Node{
		Slots: slots, KeepsStatus: testbed.StatusOutlivesParent(), DropsOOMCount: w.Driver == "systemd" && !w.Workloads.Unified,
	})
}

func requireNoViolation(t *testing.T, report checker.Report) {
	const mostShown = 30
	for _, violation := range report.Violations[:min(len(report.Violations), mostShown)] {
		t.Error(violation)
	}
	require.Zero(t, len(report.Violations), "violations")
}

// keepEvidence saves what a failure is traced with, where it outlasts the test bed.
func (w *world) keepEvidence() {
	if *evidence == "" || !w.t.Failed() && !testing.Verbose() {
		return
	}
	history, err := os.ReadFile(w.history.Name())
	require.NoError(w.t, err)
	dir := filepath.Join(*evidence, w.t.Name())
	require.NoError(w.t, os.MkdirAll(dir, 0o755))
	for name, text := range map[string]string{"history": string(history), "taskletd.log": w.Log(), "keeper.log": w.keeperLog()} {
		require.NoError(w.t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	w.t.Logf("the history and the logs are in %s", dir)
}
