//go:build linux

package bench

import (
	"fmt"
	"os"
	"time"

	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/hack/bench/figures"
	"tasklet/platform_linux/kernel/cgroup"
)

// bedCPUTime is that of all the test bed's processes, living and dead.
func (c *contender) bedCPUTime() time.Duration {
	text, err := os.ReadFile(cgroup.Top().CPUAcct + "/cpuacct.usage")
	require.NoError(c.b, err)
	return time.Duration(cgroup.ParseNumber(string(text)))
}

func (c *contender) execTrue(p pod) {
	result, err := c.ExecSync(c.ctx, &cri.ExecSyncRequest{ContainerId: p.container, Cmd: []string{"/bin/true"}, Timeout: 10})
	require.NoError(c.b, err)
	require.Zero(c.b, result.GetExitCode())
}

// probe gives each pod an exec probe, at a kubelet's pace. It returns their times, and the CPU time of one.
func (c *contender) probe(pods []pod) (times samples, cpu time.Duration) {
	const period = 10 * time.Second
	pace := time.NewTicker(period / time.Duration(len(pods)))
	defer pace.Stop()
	before := c.bedCPUTime()
	for _, p := range pods {
		<-pace.C
		times.Time(func() { c.execTrue(p) })
	}
	return times, (c.bedCPUTime() - before) / time.Duration(len(pods))
}

// startsDuringPull launches and removes pods for as long as an image is being pulled.
func (d duel) startsDuringPull(image string) {
	ours, peer := d.turns(2, func(c *contender, times *samples) {
		pulled := make(chan struct{})
		go func() {
			defer close(pulled)
			c.pull(image)
		}()
		for pulling := true; pulling; {
			var p pod
			times.Time(func() { p = c.launch(sleeper) })
			c.remove(p)
			select {
			case <-pulled:
				pulling = false
			default:
			}
		}
		c.removeImage(image)
	})
	d.print(figures.Row{What: "The 99th percentile of a start during a pull of 500 MB", Ours: ours.String(), Peer: peer.String(), Value: peer.Millis(99) / ours.Millis(99)})
}

// crowd compares tasklet's costs beside 1,000 pods with those beside 100.
func (c *contender) crowd() {
	const few, many, starts = 100, 1000, 30
	var launches [2]samples
	var pssKiB [2]float64
	for i, added := range []int{few, many - few} {
		_, removeAll := c.launchMany(added)
		defer removeAll()
		time.Sleep(settle)
		pssKiB[i] = c.pssKiB()
		for range starts {
			var p pod
			launches[i].Time(func() { p = c.launch(sleeper) })
			c.remove(p)
		}
	}
	s := section("CRI, crun: 1,000 pods over 100, which stand in the peer's column")
	s.times("Sandbox, create and start", launches[1], launches[0], 1.5)
	s.print(figures.Row{What: "PSS", Ours: mib(pssKiB[1]), Peer: mib(pssKiB[0]), Value: pssKiB[1] / pssKiB[0], AtMost: many / few})
}

func (c *contender) pssKiB() float64 { return pssKiB(c.b, c.processes()) }

func millis(span time.Duration) string { return fmt.Sprintf("%.1f ms", span.Seconds()*1000) }
