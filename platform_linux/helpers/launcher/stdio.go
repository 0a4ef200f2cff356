//go:build linux

package launcher

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/protocol/launchapi"
)

// openStdio leaves the launcher's own where the plan has no path.
func openStdio(plan launchapi.Plan) (stdio []uintptr, closeAll func(), err error) {
	input := unix.O_RDONLY | unix.O_NOFOLLOW
	output := unix.O_WRONLY | unix.O_APPEND | unix.O_NOFOLLOW
	if plan.Terminal { // the path is a link of the keeper's
		input = unix.O_RDWR | unix.O_NOCTTY
		output = unix.O_RDWR | unix.O_NOCTTY
	} else if plan.Console != nil || plan.Container != nil && plan.Container.Console != nil {
		output = unix.O_RDWR | unix.O_NOFOLLOW // as a reader of its own FIFOs, it gets no SIGPIPE when the keeper dies
	}
	var opened []int
	closeAll = func() {
		for _, fd := range opened {
			_ = unix.Close(fd)
		}
	}
	stdio = []uintptr{0, 1, 2}
	modes := []int{input, output, output}
	for i, path := range []string{plan.Stdin, plan.Stdout, plan.Stderr} {
		if path == "" {
			continue
		}
		fd, err := unix.Open(path, modes[i]|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, closeAll, &fs.PathError{Op: "open", Path: path, Err: err}
		}
		stdio[i] = uintptr(fd)
		opened = append(opened, fd)
	}
	if plan.Terminal && plan.User != nil {
		err = os.NewSyscallError("fchown", unix.Fchown(int(stdio[0]), plan.User.UID, -1))
	}
	return stdio, closeAll, err
}
