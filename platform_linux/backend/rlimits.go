//go:build linux

package backend

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/keeperlink"
)

const openFiles = "nofile"

var rlimitNumbers = map[string]int{
	"as": unix.RLIMIT_AS, "core": unix.RLIMIT_CORE, "cpu": unix.RLIMIT_CPU, "data": unix.RLIMIT_DATA,
	"fsize": unix.RLIMIT_FSIZE, "locks": unix.RLIMIT_LOCKS, "memlock": unix.RLIMIT_MEMLOCK, "msgqueue": unix.RLIMIT_MSGQUEUE,
	"nice": unix.RLIMIT_NICE, openFiles: unix.RLIMIT_NOFILE, "nproc": unix.RLIMIT_NPROC, "rss": unix.RLIMIT_RSS,
	"rtprio": unix.RLIMIT_RTPRIO, "rttime": unix.RLIMIT_RTTIME, "sigpending": unix.RLIMIT_SIGPENDING, "stack": unix.RLIMIT_STACK,
}

// rlimitsOf gives a launch's own limits, and the default of open files unless it has its
// own. That is always set, or a task would have what the keeper was started with long ago.
//
// The main process descends from the keeper and an exec from the daemon, so the limits
// must be within reach of both. For an exec, keeperPID is 0.
func rlimitsOf(launch runtime.Launch, keeperPID int) ([]runtime.Rlimit, error) {
	hardOpenFiles, err := proc.RaiseOpenFiles(0)
	if err != nil {
		return nil, err
	}
	// A keeper that has just died is no reason to fail the launch, which goes on with the next.
	if ofKeeper, err := proc.RaiseOpenFiles(keeperPID); err == nil {
		hardOpenFiles = min(hardOpenFiles, ofKeeper)
	}
	limits := []runtime.Rlimit{{Name: openFiles, Soft: min(proc.DefaultOpenFiles, hardOpenFiles), Hard: hardOpenFiles}}
	for _, limit := range launch.Settings.Rlimits {
		var inherited unix.Rlimit
		if limit.Name == openFiles {
			inherited.Max = hardOpenFiles
			limits[0] = limit
		} else {
			_ = unix.Prlimit(keeperPID, rlimitNumbers[limit.Name], nil, &inherited)
			limits = append(limits, limit)
		}
		if err := checkRaise(limit, inherited.Max, launch.Unprivileged); err != nil {
			return nil, err
		}
	}
	return limits, nil
}

// raiseOpenFiles does at the daemon's start what its first launch would. Both need the
// room for the tasks that they adopt, and the doctor reads the keeper's limit.
func (b *Backend) raiseOpenFiles(ctx context.Context) {
	_, _ = proc.RaiseOpenFiles(0)
	ctx, cancel := context.WithTimeout(ctx, time.Second) // A keeper that is stuck must not hold the start up.
	defer cancel()
	_ = b.Keeper.Do(ctx, func(keeper *keeperlink.Peer) error {
		_, _ = proc.RaiseOpenFiles(keeper.PID)
		return nil
	})
}

// checkRaise refuses a hard limit above the inherited one, where that is not to be had.
func checkRaise(limit runtime.Rlimit, inherited uint64, unprivileged bool) error {
	if limit.Hard <= inherited {
		return nil
	}
	refuse := func(most uint64, why string) error {
		return runtime.Refuse("the ulimit %s can be at most %d, %s", limit.Name, most, why)
	}
	text, _ := os.ReadFile("/proc/sys/fs/nr_open")
	kernelMost, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	switch {
	case unprivileged:
		return refuse(inherited, "since an unprivileged task cannot raise a hard limit; ask for less")
	case os.Geteuid() != 0 || !oci.ThisHost().Capabilities["CAP_SYS_RESOURCE"]:
		return refuse(inherited, "since taskletd lacks CAP_SYS_RESOURCE; ask for less, or start taskletd and its keeper with more")
	case limit.Name == openFiles && err == nil && limit.Hard > kernelMost:
		return refuse(kernelMost, "which is the kernel's fs.nr_open; ask for less")
	}
	return nil
}

func rlimitsForLauncher(limits []runtime.Rlimit) (all []launchapi.Rlimit) {
	for _, limit := range limits {
		all = append(all, launchapi.Rlimit{Name: limit.Name, Resource: rlimitNumbers[limit.Name], Soft: limit.Soft, Hard: limit.Hard})
	}
	return all
}

func rlimitsForOCI(limits []runtime.Rlimit) (all []specs.POSIXRlimit) {
	for _, limit := range limits {
		all = append(all, specs.POSIXRlimit{Type: fmt.Sprint("RLIMIT_", strings.ToUpper(limit.Name)), Soft: limit.Soft, Hard: limit.Hard})
	}
	return all
}
