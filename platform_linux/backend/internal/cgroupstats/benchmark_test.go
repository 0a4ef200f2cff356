//go:build linux

package cgroupstats

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/kernel/cgroup"
)

// BenchmarkStatsOf100Pods compares Read with containerd/cgroups. One operation is 100 readings.
func BenchmarkStatsOf100Pods(b *testing.B) {
	b.Run("v1", func(b *testing.B) {
		top := cgroup.Top()
		if top.Unified || top.Memory == "" {
			b.Skip("this host has no cgroup v1")
		}
		root := filepath.Dir(top.Memory)
		library, err := cgroup1.Load(cgroup1.RootPath, cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) {
			return []cgroup1.Subsystem{cgroup1.NewMemory(root), cgroup1.NewCpu(root), cgroup1.NewCpuacct(root), cgroup1.NewPids(root)}, nil
		}))
		require.NoError(b, err)
		compare(b, top.Group, func() error {
			_, err := library.Stat(cgroup1.IgnoreNotExist)
			return err
		})
	})
	// Plain files stand in for a cgroup, so that this runs on any host. It
	// leaves out the kernel's time to fill each file, of which the library reads more.
	b.Run("v2", func(b *testing.B) {
		dir := writeUnifiedFiles(b)
		library, err := cgroup2.Load("/", cgroup2.WithMountpoint(dir))
		require.NoError(b, err)
		compare(b, cgroup.Group{Unified: true, Memory: dir, Pids: dir}, func() error {
			_, err := library.StatFiltered(cgroup2.StatPids | cgroup2.StatCPU | cgroup2.StatMemory | cgroup2.StatMemoryEvents | cgroup2.StatIO)
			return err
		})
	})
}

func compare(b *testing.B, group cgroup.Group, withLibrary func() error) {
	run := func(name string, read func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				for range 100 {
					require.NoError(b, read())
				}
			}
		})
	}
	run("ours", func() error {
		_, err := Read(group)
		return err
	})
	run("library", withLibrary)
}

func writeUnifiedFiles(b *testing.B) (dir string) {
	const pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total=4\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=5\n"
	var memoryStat strings.Builder
	for i := range 60 { // about as many lines as Linux 6 has
		fmt.Fprintf(&memoryStat, "counter_%d 4096\n", i)
	}
	files := map[string]string{
		"cgroup.procs":    "",
		"cpu.stat":        "usage_usec 1\nuser_usec 2\nsystem_usec 3\nnr_periods 4\nnr_throttled 5\nthrottled_usec 6\n",
		"memory.stat":     memoryStat.String(),
		"memory.events":   "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0\n",
		"io.stat":         "254:16 rbytes=18 wbytes=19 rios=20 wios=21 dbytes=0 dios=0\n",
		"cpu.pressure":    pressure,
		"memory.pressure": pressure,
		"io.pressure":     pressure,
	}
	for _, name := range strings.Fields("memory.current memory.max memory.peak memory.swap.current memory.swap.max memory.swap.peak pids.current pids.max") {
		files[name] = "4096\n"
	}
	dir = b.TempDir()
	for name, text := range files {
		require.NoError(b, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}
