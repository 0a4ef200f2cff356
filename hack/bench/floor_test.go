//go:build linux

package bench

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/e2e/podbed"
	"tasklet/platform_linux/protocol/launchapi"
)

// bareCrun calls crun as tasklet does, on the bundle of a container that tasklet has made.
// So it has no daemon to ask, and no cgroup, pod or image to set up.
type bareCrun struct {
	ours                  *contender
	program, bundle, root string
	containers            atomic.Int64
}

func (c *bareCrun) call(args ...string) {
	command := exec.Command(c.program, append([]string{"--root", c.root, "--cgroup-manager=disabled"}, args...)...)
	require.NoError(c.ours.b, command.Run(), "crun %v", args)
}

// start runs the bundle once more, and returns the new container's ID.
func (c *bareCrun) start() string {
	id := "bare" + strconv.FormatInt(c.containers.Add(1), 10)
	c.call("run", "--detach", "--bundle", c.bundle, "--pid-file", c.pidFile(id), id)
	return id
}

func (c *bareCrun) pidFile(id string) string { return filepath.Join(c.root, id+".pid") }

func (c *bareCrun) kill(id string) {
	pid, err := launchapi.ReadPID(c.pidFile(id))
	require.NoError(c.ours.b, err)
	require.NoError(c.ours.b, unix.Kill(pid, unix.SIGKILL))
}

// floor compares containerd with crun alone. No daemon that calls crun can have a better ratio.
func (d duel) floor() {
	const perRound, burst = 10, 50
	b := d.ours.b
	model := d.ours.launch(sleeper)
	defer d.ours.remove(model)
	bundles := podbed.Glob(d.ours.runDir + "/*/containers/" + model.container)
	require.Len(b, bundles, 1)
	program, release := launchapi.ProtectRuntime(peerProgram("crun"))
	defer release()
	crun := &bareCrun{ours: d.ours, program: program, bundle: bundles[0], root: filepath.Join(d.ours.runDir, "bare")}
	s := section("The floor: containerd's figure over that of crun alone, which stands in tasklet's column")

	// starts times some starts together, and then removes what they have made.
	starts := func(c *contender, times *samples, count int) {
		removals := make([]func(), count)
		times.Time(func() {
			eightAtOnce(count, func(i int) {
				if c == d.peer {
					p := c.launch(sleeper)
					removals[i] = func() { c.remove(p) }
				} else {
					id := crun.start()
					removals[i] = func() { crun.kill(id) }
				}
			})
		})
		eightAtOnce(count, func(i int) { removals[i]() })
	}
	alone, peer := d.turns(3, func(c *contender, times *samples) {
		for range perRound {
			starts(c, times, 1)
		}
	})
	s.faster("A start", alone, peer, 0)
	alone, peer = d.turns(3, func(c *contender, times *samples) { starts(c, times, burst) })
	s.faster("50 starts, 8 at once", alone, peer, 0)

	id := crun.start()
	defer crun.kill(id)
	peerPod := d.peer.launch(sleeper)
	defer d.peer.remove(peerPod)
	alone, peer = d.turns(3, func(c *contender, times *samples) {
		for range perRound {
			if c == d.peer {
				times.Time(func() { c.execTrue(peerPod) })
			} else {
				times.Time(func() { crun.call("exec", id, "/bin/true") })
			}
		}
	})
	s.faster("An exec", alone, peer, 0)
}
