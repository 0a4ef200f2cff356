//go:build linux

// Package podinit is PID 1 of a pod whose containers share a PID namespace. It runs
// as /tasklet-init inside the pod, and only reaps orphans.
package podinit

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// Main is the first process of a PID namespace that containers share. It reaps
// their orphans, and catches every signal so that no container can end it, and
// with it all the others. It does not return.
func Main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals)
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil); pid <= 0 {
			<-signals
		}
	}
}
