//go:build linux

package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/keeper/internal/console"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/bootstrap"
	"tasklet/runtime"
)

// readBoot also leaves no descriptor that a task could inherit.
func readBoot() (bootstrap.Boot, error) {
	var boot bootstrap.Boot
	if err := json.NewDecoder(os.Stdin).Decode(&boot); err != nil {
		return boot, fmt.Errorf("no instructions on standard input (%w); taskletd starts this program by itself", err)
	}
	if boot.Version > bootstrap.Version {
		return boot, fmt.Errorf("instructions of version %d, but this keeper knows only %d; install matching programs", boot.Version, bootstrap.Version)
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return boot, err
	}
	defer null.Close()
	if err := unix.Dup3(int(null.Fd()), 0, 0); err != nil {
		return boot, err
	}
	if boot.Service != nil && boot.LockFD == 0 { // After an upgrade it has both already.
		if boot.LockFD, err = openServiceFiles(*boot.Service); err != nil {
			return boot, err
		}
	}
	return boot, proc.KeepOnly(append(boot.Descriptors(), console.FromSystemd()...)...)
}

// openServiceFiles takes the lock, and makes the log our standard streams. If a full disk
// refuses the log, they stay the journal.
func openServiceFiles(service bootstrap.Service) (lock int, err error) {
	_ = os.MkdirAll(filepath.Dir(service.Log), 0o711)
	if log, err := unix.Open(service.Log, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND|unix.O_CLOEXEC, 0o600); err == nil {
		_ = unix.Dup3(log, unix.Stdout, 0)
		_ = unix.Dup3(log, unix.Stderr, 0)
		_ = unix.Close(log)
	}
	if lock, err = unix.Open(service.Lock, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return 0, &fs.PathError{Op: "open", Path: service.Lock, Err: err}
	}
	// It waits, since the daemon takes the lock for a moment to see whether there is a keeper.
	return lock, os.NewSyscallError("flock", unix.Flock(lock, unix.LOCK_EX))
}

// Upgrade implements keepercore.Host. Executing keeps the PID, and so the children
// and their statuses; the new image adopts the units as any keeper does.
func (h *host) Upgrade(program string) error {
	const tries, pause = 500, 10 * time.Millisecond
	for range tries {
		if err := h.tryUpgrade(program); !errors.Is(err, errSettling) {
			return err
		}
		time.Sleep(pause)
	}
	return errSettling
}

var errSettling = errors.New("an exit is still being recorded")

// tryUpgrade does not wait for an exit with the locks held, since that would stall all other exits.
func (h *host) tryUpgrade(program string) error {
	for _, lock := range []sync.Locker{&h.reaping, &h.forking, &h.mu} {
		lock.Lock()
		defer lock.Unlock()
	}
	if len(h.settling) > 0 {
		return errSettling
	}
	boot := h.boot
	var resume func()
	boot.Consoles, resume = h.consoles.Pause()
	defer resume()
	boot.Version = bootstrap.Version
	boot.Handles = map[runtime.ID]proc.Handle{}
	for _, p := range h.polled {
		if p.handle != noFD {
			boot.Handles[p.unit] = p.handle
		}
	}
	if h.memory != nil {
		boot.Records = h.memory.Snapshot()
	}
	restore, err := feedStdin(boot)
	if err != nil {
		return err
	}
	defer restore()
	for _, fd := range boot.Descriptors() {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0)
		defer syscall.CloseOnExec(fd)
	}
	slog.Info("upgrading", "program", program)
	return fmt.Errorf("cannot run %s: %w", program, syscall.Exec(program, []string{program}, os.Environ()))
}

// feedStdin puts boot on standard input.
func feedStdin(boot bootstrap.Boot) (restore func(), err error) {
	fd, err := unix.MemfdCreate("boot", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "boot")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(boot); err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	saved, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return func() {
		_ = unix.Dup3(saved, 0, 0)
		_ = unix.Close(saved)
	}, unix.Dup3(fd, 0, 0)
}
