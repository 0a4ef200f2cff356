//go:build linux

package launcher

import (
	goruntime "runtime"
	"sync"
)

// idleThreads covers each change of thread in one launch, with one to spare.
const idleThreads = 5

// reserveThreads leaves the Go runtime with idle threads, which it never ends.
//
// The runtime needs an idle thread each time a locked one blocks, and crashes if it cannot have one.
// Inside a task's cgroup, the process limit may allow no new thread. One thread in reserve is not
// enough: after it has done its part it must get a CPU again before it counts as idle.
func reserveThreads() {
	var locked, unlocked sync.WaitGroup
	locked.Add(idleThreads)
	for range idleThreads {
		unlocked.Go(func() {
			goruntime.LockOSThread()
			defer goruntime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	unlocked.Wait()
}
