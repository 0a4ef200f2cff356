//go:build cover

// Package coverage saves a program's coverage counters while it runs. It is only
// in the builds of hack/cover.sh.
//
// Go writes the counters when a program exits, to the folder that GOCOVERDIR
// names. But the tests end the daemon and the shim with SIGKILL, and the keeper
// is started with an empty environment.
package coverage

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/coverage"
	"time"
)

// dir is set by the linker.
var dir string

// Without GOCOVERDIR a program warns on its standard error, which for a helper
// of the keeper can be that of a task. Go looks for it after this has run.
func init() { _ = os.Setenv("GOCOVERDIR", filepath.Join(dir, "exited")) }

// interval bounds what a SIGKILL loses.
const interval = 25 * time.Millisecond

// KeepSaving keeps the latest counters in a folder of this process's own. It
// returns only if it cannot begin.
func KeepSaving() {
	own, err := os.MkdirTemp(dir, "process")
	if err == nil {
		err = coverage.WriteMetaDir(own)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "this process's coverage is not counted:", err)
		return
	}
	for range time.Tick(interval) {
		earlier, _ := filepath.Glob(filepath.Join(own, "covcounters.*"))
		if coverage.WriteCountersDir(own) != nil {
			continue // A test may have taken away our descriptors for a while.
		}
		for _, file := range earlier {
			_ = os.Remove(file)
		}
	}
}
