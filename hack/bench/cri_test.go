//go:build linux

package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/hack/bench/figures"
)

// duel has two contenders take turns, so that a change in the machine falls on both.
type duel struct {
	section
	ours, peer *contender
}

// turns returns the samples that work took of each.
func (d duel) turns(rounds int, work func(c *contender, times *samples)) (ours, peer samples) {
	for range rounds {
		for _, turn := range []struct {
			*contender
			*samples
		}{{d.ours, &ours}, {d.peer, &peer}} {
			unix.Sync() // neither pays for what the other wrote
			time.Sleep(200 * time.Millisecond)
			work(turn.contender, turn.samples)
		}
	}
	return ours, peer
}

// serial launches and removes pods one at a time.
func (d duel) serial(what string, r recipe, rounds int, target float64) (removals map[*contender]*samples) {
	const perRound = 10
	removals = map[*contender]*samples{d.ours: {}, d.peer: {}}
	ours, peer := d.turns(rounds, func(c *contender, times *samples) {
		for range perRound {
			var p pod
			times.Time(func() { p = c.launch(r) })
			removals[c].Time(func() { c.remove(p) })
		}
	})
	d.faster(what, ours, peer, target)
	return removals
}

func eightAtOnce(count int, work func(i int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for i := next.Add(1); i <= int64(count); i = next.Add(1) {
				work(int(i - 1))
			}
		})
	}
	workers.Wait()
}

func (c *contender) launchMany(count int) (pods []pod, removeAll func()) {
	pods = make([]pod, count)
	eightAtOnce(count, func(i int) { pods[i] = c.launch(sleeper) })
	return pods, func() { eightAtOnce(count, func(i int) { c.remove(pods[i]) }) }
}

func (d duel) burst() {
	const pods = 50
	ours, peer := d.turns(3, func(c *contender, times *samples) {
		var removeAll func()
		times.Time(func() { _, removeAll = c.launchMany(pods) })
		removeAll()
	})
	rate := func(s samples) string { return fmt.Sprintf("%.1f", 1000*pods/s.Millis(50)) }
	d.print(figures.Row{What: "Launches a second, 8 at once", Ours: rate(ours), Peer: rate(peer), Value: peer.Millis(50) / ours.Millis(50), AtLeast: 7})
}

// standing is a contender's figures with 100 idle pods.
type standing struct {
	pssKiB                          float64
	stats, lists, execs, recoveries samples
	probes                          samples
	probeCPU                        time.Duration
}

func (c *contender) stand() (s standing) {
	const count, calls, restarts = 100, 30, 5
	pods, removeAll := c.launchMany(count)
	defer removeAll()
	time.Sleep(4 * settle)
	s.pssKiB = c.pssKiB()
	for range calls {
		s.stats.Time(func() {
			list, err := c.ListContainerStats(c.ctx, &cri.ListContainerStatsRequest{})
			require.NoError(c.b, err)
			require.Equal(c.b, count, len(list.GetStats()))
		})
	}
	for range calls {
		s.lists.Time(func() {
			running, err := c.listRunning()
			require.NoError(c.b, err)
			require.Equal(c.b, count, running)
		})
	}
	for range calls {
		s.execs.Time(func() { c.execTrue(pods[0]) })
	}
	s.probes, s.probeCPU = c.probe(pods)
	for range restarts {
		time.Sleep(time.Second)
		s.recoveries.Time(func() {
			c.restart()
			c.awaitRunning(count)
		})
	}
	return s
}

func (d duel) idle() {
	ours, peer := d.ours.stand(), d.peer.stand()
	d.print(figures.Row{What: "PSS with 100 idle pods", Ours: mib(ours.pssKiB), Peer: mib(peer.pssKiB), Value: peer.pssKiB / ours.pssKiB, AtLeast: 16})
	d.faster("ListContainerStats, 100 pods", ours.stats, peer.stats, 30)
	d.faster("SIGKILL until 100 pods are listed running", ours.recoveries, peer.recoveries, 20)
	d.faster("ExecSync", ours.execs, peer.execs, 3)
	d.faster("An exec probe, of 10 a second", ours.probes, peer.probes, 0)
	d.print(figures.Row{
		What: "CPU time of such a probe", Ours: millis(ours.probeCPU), Peer: millis(peer.probeCPU), Value: peer.probeCPU.Seconds() / ours.probeCPU.Seconds(), AtLeast: 3,
	})
	d.faster("ListContainers, 100 pods", ours.lists, peer.lists, 1)
}

func (d duel) logs() {
	const lines, lineBytes = 2_000_000, 100
	writer := sleeper
	writer.command = []string{"/bin/sh", "-c", fmt.Sprintf("yes %s | head -n 1000 >/tmp/a; for i in $(seq 100); do cat /tmp/a; done >/tmp/b; for i in $(seq %d); do cat /tmp/b; done",
		strings.Repeat("x", lineBytes-1), lines/100_000)}
	ours, peer := d.turns(3, func(c *contender, times *samples) {
		p := c.launch(writer)
		times.Time(func() {
			for running := 1; running > 0; time.Sleep(5 * time.Millisecond) {
				running, _ = c.listRunning()
			}
		})
		log, err := os.ReadFile(p.log)
		require.NoError(c.b, err)
		require.Equal(c.b, lines, bytes.Count(log, []byte(" stdout F ")), c.name)
		c.remove(p)
		require.NoError(c.b, os.Remove(p.log))
	})
	d.faster("Logging 200 MB in lines of 100 bytes", ours, peer, 1)
}

// BenchmarkCrun needs a test bed without hybrid cgroups. TASKLET_BENCH_ONLY is a pattern of its parts.
func BenchmarkCrun(b *testing.B) {
	ours, peer, images := newContenders(b, peerProgram("crun"))
	d := duel{"CRI, crun, host network: containerd's figure over tasklet's", ours, peer}
	usual := sleeper
	usual.seccomp = &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}
	usual.network = cri.NamespaceMode_POD
	for _, part := range []struct {
		name string
		run  func()
	}{
		{"serial", func() {
			removals := d.serial("Sandbox, create and start", sleeper, 10, 6)
			d.faster("Stop and remove", *removals[ours], *removals[peer], 12)
		}},
		{"burst", d.burst},
		{"idle", d.idle},
		{"pull", func() { d.pulls(images) }},
		{"logs", d.logs},
		{"bridge", func() { d.serial("Pod start with a CNI bridge and the default seccomp profile", usual, 3, 4) }},
		{"floor", d.floor},
		{"crowd", ours.crowd},
	} {
		if regexp.MustCompile(os.Getenv("TASKLET_BENCH_ONLY")).MatchString(part.name) {
			part.run()
		}
	}
}

func BenchmarkRunc(b *testing.B) {
	runc, err := exec.LookPath("runc")
	require.NoError(b, err)
	ours, peer, _ := newContenders(b, runc)
	duel{"CRI, runc, host network: containerd's figure over tasklet's", ours, peer}.serial("Sandbox, create and start", sleeper, 10, 2)
}
