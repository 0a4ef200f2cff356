//go:build linux

// Package thread runs code that changes what Linux keeps for each thread, such
// as its namespaces.
//
// taskletd and the launcher use it.
package thread

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// RunDisposable runs work on a thread that ends with it, and so never runs other code.
func RunDisposable(work func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			result <- work()
			return
		}
		// The main thread cannot end, and /proc/self shows its namespaces.
		defer runtime.UnlockOSThread()
		result <- RunDisposable(work)
	}()
	return <-result
}
