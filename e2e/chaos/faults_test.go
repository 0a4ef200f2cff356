//go:build linux

package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/podbed"
	"tasklet/e2e/testbed"
	"tasklet/runtime/crashpoint"
)

// during encloses a fault in the history.
func (w *world) during(fault checker.Fault, detail string, strike func()) {
	w.log(checker.Event{Kind: checker.Began, Fault: fault, Text: detail})
	strike()
	w.log(checker.Event{Kind: checker.Healed, Fault: fault})
}

// The faults of processes come one at a time, from the test's own goroutine.

// crash kills the daemon, the keeper or both. It calls dead before it starts a daemon again.
func (w *world) crash(fault checker.Fault, detail string, dead func()) {
	w.requireNoCrash()
	w.during(fault, detail, func() {
		switch fault {
		case checker.KillDaemon:
			w.KillDaemon()
		case checker.KillKeeper:
			testbed.Kill(w.t, w.keeper)
		default:
			w.KillBoth()
		}
		if dead(); fault != checker.KillKeeper {
			w.Start()
		}
		w.keeper = w.KeeperPID(w.t)
	})
}

// crashAtPoint is crash at one of the next crash points, or after a while without one.
func (w *world) crashAtPoint(d dice, fault checker.Fault) {
	effect, after := crashpoint.Effect(d.IntN(int(crashpoint.Effects))), d.percent(50)
	sprung, disarm := w.points.trap(func(p crashpoint.Point) bool { return p.Effect == effect && p.After == after })
	defer disarm()
	select {
	case point := <-sprung:
		w.crash(fault, placeOf(point, 0).String(), disarm)
	case <-time.After(150 * time.Millisecond):
		w.crash(fault, "", disarm)
	}
}

func (w *world) reboot() {
	w.requireNoCrash()
	w.requireCleanLogs()
	w.booting.Lock()
	defer w.booting.Unlock()
	w.during(checker.Reboot, "", func() {
		w.powerOff()
		w.PowerOff()
		w.powerOn()
		w.Start()
		w.keeper = w.KeeperPID(w.t)
	})
}

func (w *world) pause(fault checker.Fault, pid int, span time.Duration) {
	w.during(fault, "", func() {
		require.NoError(w.t, unix.Kill(pid, unix.SIGSTOP))
		time.Sleep(span)
		require.NoError(w.t, unix.Kill(pid, unix.SIGCONT))
	})
}

// noDescriptors is a limit that leaves a process only its standard streams.
const noDescriptors = 3

// starve lowers a process's limit of descriptors during wait.
func (w *world) starve(pid int, limit uint64, wait func()) {
	w.during(checker.NoDescriptors, fmt.Sprint("keeper: ", pid == w.keeper), func() {
		var usual unix.Rlimit
		require.NoError(w.t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &usual))
		require.NoError(w.t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: usual.Max}, nil))
		wait()
		_ = unix.Prlimit(pid, unix.RLIMIT_NOFILE, &usual, nil) // requireNoCrash tells if it has died
	})
}

// harass does one thing to the processes that they survive.
func (w *world) harass(d dice) {
	w.requireNoCrash()
	switch d.IntN(4) {
	case 0:
		w.pause(checker.StopDaemon, w.DaemonPID(), d.upTo(300*time.Millisecond))
	case 1:
		w.pause(checker.StopKeeper, w.keeper, d.upTo(700*time.Millisecond))
	default:
		// Children inherit the limit, so one that lets a process fork must let a shell run.
		w.starve(oneOf(d, w.DaemonPID(), w.keeper), oneOf(d, noDescriptors, 20+d.Uint64N(12)), func() { time.Sleep(d.upTo(200 * time.Millisecond)) })
	}
}

// The faults of the host come one at a time too, but beside those.

var troubles = []func(*world, dice){(*world).fillDisk, (*world).hang, (*world).damageFile, (*world).stopReading}

const diskSize = "size=4g,nr_inodes=1m"

// fillDisk shrinks a folder's file system to what it holds.
func (w *world) fillDisk(d dice) {
	dir, inodes := oneOf(d, w.DataDir, w.DataDir, w.RunDir), d.percent(50)
	resize := func(options string) error { return unix.Mount("", dir, "", unix.MS_REMOUNT, options) }
	w.during(checker.FullDisk, filepath.Base(dir), func() {
		assert.True(w.t, w.await(context.Background(), func() bool { // it may grow meanwhile
			_ = os.RemoveAll(dir + "/reserve") // or the node would find room in that, and hardly a write would fail
			var disk unix.Statfs_t
			assert.NoError(w.t, unix.Statfs(dir, &disk))
			if inodes && dir == w.DataDir { // in the run folder a new keeper needs one for its socket
				return resize(fmt.Sprint("nr_inodes=", disk.Files-disk.Ffree+1)) == nil
			}
			return resize(fmt.Sprint("nr_blocks=", max(disk.Blocks-disk.Bfree, 1))) == nil
		}))
		time.Sleep(d.upTo(300 * time.Millisecond))
		assert.NoError(w.t, resize(diskSize))
	})
}

func (w *world) hang(d dice) {
	fault, program := checker.HungRuntime, ociRuntime()
	if d.percent(50) {
		fault, program = checker.HungPlugin, "bridge"
	}
	w.during(fault, "", func() {
		flag := filepath.Join(w.Bin, program+".hangs")
		assert.NoError(w.t, os.WriteFile(flag, nil, 0o600))
		time.Sleep(d.upTo(oneOf[time.Duration](d, 200, 200, 2000) * time.Millisecond))
		assert.NoError(w.t, os.Remove(flag))
	})
}

// damageFile cuts, garbles or removes one file of each format that the node keeps.
func (w *world) damageFile(d dice) {
	pattern := oneOf(d, w.DataDir+"/node.json", w.DataDir+"/frameworks/*.json", w.DataDir+"/images/index/*.json", w.DataDir+"/*/networks/*/network.json",
		w.RunDir+"/*/containers/*/*.json", fmt.Sprintf("%s/history/%02x/*/result.json", w.DataDir, d.IntN(256)))
	paths := podbed.Glob(pattern)
	if len(paths) == 0 {
		return
	}
	path := oneOf(d, paths...)
	w.during(checker.DamageFile, path, func() {
		if d.percent(25) {
			_ = os.Remove(path)
		} else {
			_ = os.Truncate(path, oneOf[int64](d, 0, 20, 1<<16))
		}
	})
}

// stopReading opens each kind of endless stream, on a connection of its own, and reads none.
func (w *world) stopReading(d dice) {
	conn, err := grpc.NewClient("unix://"+w.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if !assert.NoError(w.t, err) {
		return
	}
	defer conn.Close()
	w.during(checker.DeafClient, "", func() {
		for _, f := range standing {
			_, _ = pb.NewTaskServiceClient(conn).Subscribe(w.t.Context(), &pb.SubscribeRequest{FrameworkId: f.id})
		}
		_, _ = cri.NewRuntimeServiceClient(conn).GetContainerEvents(w.t.Context(), &cri.GetEventsRequest{})
		time.Sleep(d.upTo(3 * time.Second))
	})
}
