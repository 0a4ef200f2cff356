//go:build linux

package backend

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"tasklet/platform_linux/reaper"
)

// keeperStarter knows how to start the instance's keeper.
type keeperStarter struct {
	backend *Backend
	program string
	log     string
	// lock is what the keeper holds a lock on: a file that exists, or a folder.
	lock string
	boot reaper.Boot
}

// vacancy returns the keeper's lock if no keeper has it.
func (s keeperStarter) vacancy() (*os.File, error) {
	_ = os.MkdirAll(s.lock, 0o700) // unless it is there
	return tryLock(s.lock)
}

// start hands the lock to a new keeper. The keeper does nothing until it has
// its instructions, which it gets only once it is out of our cgroup.
func (s keeperStarter) start(ctx context.Context, lock *os.File) error {
	_ = os.MkdirAll(filepath.Dir(s.log), 0o711)
	log, err := os.OpenFile(s.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil { // a full disk must not stop recovery
		if log, err = os.OpenFile(os.DevNull, os.O_WRONLY, 0); err != nil {
			return err
		}
	}
	defer log.Close()
	stdin, instructions, err := os.Pipe()
	if err != nil {
		return err
	}
	defer instructions.Close()

	boot := s.boot
	files := []uintptr{stdin.Fd(), log.Fd(), log.Fd(), lock.Fd()}
	boot.LockFD = len(files) - 1
	inherit := func(fd int) int {
		files = append(files, uintptr(fd))
		return len(files) - 1
	}
	var pid int
	s.backend.handles.bequeath(&boot, inherit, func() {
		pid, err = syscall.ForkExec(s.program, []string{s.program},
			&syscall.ProcAttr{Dir: "/", Files: files, Sys: &syscall.SysProcAttr{Setsid: true}})
	})
	_ = stdin.Close()
	if err != nil {
		return fmt.Errorf("cannot run %s: %w; install tasklet-keeper beside taskletd", s.program, err)
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	go func() { _, _ = process.Wait() }()

	if err := s.backend.driver.PlaceKeeper(ctx, pid); err != nil {
		return fmt.Errorf("cannot give the keeper a cgroup: %w", err)
	}
	if s.backend.mirror != nil {
		boot.Records = s.backend.mirror.Snapshot()
	}
	return json.NewEncoder(instructions).Encode(boot)
}
