//go:build linux

package launcher

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// InitPath is the argv[0] that makes the keeper's program act as Init.
const InitPath = "/tasklet-init"

// Init is the first process of a PID namespace that containers share. It reaps
// their orphans, and catches every signal so that no container can end it, and
// with it all the others. It does not return.
func Init() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals)
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil); pid <= 0 {
			<-signals
		}
	}
}
