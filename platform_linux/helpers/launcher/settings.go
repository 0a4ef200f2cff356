//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/launchapi"
)

// findFromWorkDir is findProgram in the task's working folder. It leaves the launcher in
// Dir. The task enters WorkDir itself once it has its user, since root would also get
// through the folders above that, which the user may not.
func findFromWorkDir(plan launchapi.Plan) (string, error) {
	if plan.WorkDir == "" {
		return findProgram(plan)
	}
	if err := os.Chdir(plan.WorkDir); err != nil {
		return "", fmt.Errorf("cannot enter the working directory %q: %w", plan.WorkDir, errors.Unwrap(err))
	}
	program, err := findProgram(plan)
	return program, errors.Join(err, os.Chdir(plan.Dir))
}

// dropCapabilities takes them from the calling thread's bounding set. The thread keeps
// their use, and no program that it or its descendants execute can have them.
func dropCapabilities(numbers []uintptr) error {
	if len(numbers) == 0 {
		return nil
	}
	for _, number := range numbers {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, number, 0, 0, 0); err != nil {
			return fmt.Errorf("cannot drop the capability %d: %w", number, err)
		}
	}
	// Root's programs also get the inheritable ones, whatever the bounding set.
	return setInheritable(nil)
}

func setInheritable(numbers []uintptr) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var words [2]unix.CapUserData
	if err := unix.Capget(&header, &words[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	words[0].Inheritable = 0
	words[1].Inheritable = 0
	for _, number := range numbers {
		words[number/32].Inheritable |= 1 << (number % 32)
	}
	return os.NewSyscallError("capset", unix.Capset(&header, &words[0]))
}

// becomeUser does for a launcher that executes the task what Go does for a child: it
// changes the user, keeps the ambient capabilities through that, and enters WorkDir.
func becomeUser(plan launchapi.Plan) error {
	ambient := plan.AmbientCapabilities
	if len(ambient) > 0 {
		if err := errors.Join(unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0), setInheritable(ambient)); err != nil {
			return fmt.Errorf("cannot keep its capabilities: %w", err)
		}
	}
	if u := plan.User; u != nil {
		if err := setThreadUser(u.Credential()); err != nil {
			return fmt.Errorf("cannot become user %d: %w", u.UID, err)
		}
	}
	for _, number := range ambient {
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, number, 0, 0); err != nil {
			return fmt.Errorf("cannot keep the capability %d: %w", number, err)
		}
	}
	if plan.WorkDir == "" {
		return nil
	}
	return os.Chdir(plan.WorkDir)
}
