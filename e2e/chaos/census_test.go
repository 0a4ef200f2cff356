//go:build linux

package chaos

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/podbed"
	"tasklet/e2e/testbed"
)

// keeperNumber is the PID in the name of the keeper's scope, and inodeNumber tells apart sockets and pipes.
var keeperNumber, inodeNumber = regexp.MustCompile(`-keeper-\d+`), regexp.MustCompile(`:\[\d+\]`)

// census counts all that the test bed has of what the node could leak.
func (w *world) census() map[string]int {
	// The Go client connects only when it is used, and its socket must be in every count or in none.
	_, _ = w.GetNode(w.t.Context(), &pb.GetNodeRequest{})
	counts := map[string]int{}
	add := func(kind, name string) { counts[kind+" "+keeperNumber.ReplaceAllString(name, "-keeper")]++ }
	for _, path := range podbed.Glob("/proc/[0-9]*/comm") {
		// A VM shows the kernel's workers too, which come and go, and rename themselves for each job.
		if name, err := os.ReadFile(path); err == nil && !strings.HasPrefix(string(name), "kworker/") {
			add("process", strings.TrimSpace(string(name)))
		}
	}
	for program, pid := range map[string]int{"daemon": w.DaemonPID(), "keeper": w.keeper} {
		for _, target := range testbed.OpenFiles(pid) {
			// Go keeps open the CPU limit of whichever cgroup a program began in.
			if !strings.HasPrefix(filepath.Base(target), "cpu.") {
				add("descriptor of the "+program, inodeNumber.ReplaceAllString(target, ""))
			}
		}
	}
	// systemd puts the keeper's service in these hierarchies once a container beside it needs them.
	keeperBySiblings := regexp.MustCompile(`^/sys/fs/cgroup/(blkio|devices)/.*-keeper\.service$`)
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		// The OCI runtime makes the root again in hierarchies that tasklet does not use.
		if err == nil && entry.IsDir() && entry.Name() != w.CgroupRoot && strings.Contains(path, "tasklet") && !keeperBySiblings.MatchString(path) {
			add("cgroup", path)
		}
		return nil
	})
	if w.Driver == "systemd" {
		units, err := exec.Command("systemctl", "list-units", "--all", "--plain", "--no-legend", "tasklet*").Output()
		require.NoError(w.t, err)
		for line := range strings.Lines(string(units)) {
			add("unit", strings.Fields(line)[0])
		}
	}
	for _, thing := range append(w.Leftovers(), podbed.Glob(w.DataDir+"/images/tmp/*", w.DataDir+"/images/layers/*",
		w.DataDir+"/volumes/*", w.DataDir+"/.tmp-*", w.DataDir+"/*/.tmp-*", w.DataDir+"/*/index/.tmp-*", w.DataDir+"/*/*.partial", w.RunDir+"/*/consoles/*", w.RunDir+"/*/accounts/*",
		w.RunDir+"/*/execs/*", w.RunDir+"/*/inputs/*")...) {
		add("leftover", thing)
	}
	for _, unit := range w.Pins(w.t) {
		add("pin", string(unit))
	}
	counts["slots in use"] = w.slotsInUse()
	return counts
}

// takeBaseline waits until nothing changes and no token keeps a record.
func (w *world) takeBaseline() {
	require.True(w.t, w.await(w.t.Context(), func() bool {
		before := w.census()
		time.Sleep(200 * time.Millisecond)
		records, err := w.Records().IDs()
		w.baseline = w.census()
		return err == nil && len(records) == len(standing) && maps.Equal(before, w.baseline) // the node's takes the place of the default framework's
	}), "the node never came to rest: %v", w.baseline)
	w.baseline["descriptor of the keeper pipe"] = 8 // it keeps up to four pipes for copying output
	w.log(checker.Event{Kind: checker.Census, Counts: w.baseline})
}

// awaitClean gives the node time to clean up, and logs what there is then.
func (w *world) awaitClean() bool {
	var counts map[string]int
	clean := w.await(w.t.Context(), func() bool {
		counts = w.census()
		return !slices.ContainsFunc(slices.Collect(maps.Keys(counts)), func(thing string) bool { return counts[thing] > w.baseline[thing] })
	})
	w.log(checker.Event{Kind: checker.Census, Counts: counts})
	return clean
}
