//go:build linux

package backend

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/protocol/bootstrap"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/wait"
)

// keeperControl implements keeperlink.Control.
type keeperControl struct {
	backend *Backend
	program string
	log     string
	// lock is what the keeper holds a lock on: a file that exists, or a folder.
	lock string
	boot bootstrap.Boot
}

func (b *Backend) newKeeperControl(config Config) keeperControl {
	stem := filepath.Join(config.RunDir, "keeper-"+b.instance())
	control := keeperControl{
		backend: b,
		program: config.KeeperProgram,
		log:     filepath.Join(config.RunDir, "keeper.log"),
		lock:    stem + ".lock",
		boot:    bootstrap.Boot{Version: bootstrap.Version, Socket: stem + ".sock", Cgroups: b.cgroups},
	}
	if b.home != "" {
		control.boot.RecordDir = filepath.Join(b.home, recordsDir)
		control.lock = filepath.Join(control.boot.RecordDir, "cgroup.procs") // the daemon has the folder's
	}
	return control
}

// tryKeeperLock returns the keeper's lock if no keeper has it.
func (c keeperControl) tryKeeperLock() (*os.File, error) {
	_ = os.MkdirAll(c.lock, 0o700) // unless it is there
	return tryLock(c.lock)
}

func (c keeperControl) Program() string { return c.program }
func (c keeperControl) Log() string     { return c.log }

func (c keeperControl) TryProgram(ctx context.Context) error {
	return exec.CommandContext(ctx, c.program, "--version").Run()
}

func (keeperControl) Wake(keeper *os.Process) { _ = keeper.Signal(unix.SIGCONT) }

func (c keeperControl) Current(pid int) bool {
	running, err1 := os.Stat("/proc/" + strconv.Itoa(pid) + "/exe")
	installed, err2 := os.Stat(c.program)
	return err1 != nil || err2 != nil || os.SameFile(running, installed)
}

func (c keeperControl) Absent() (bool, error) {
	lock, err := c.tryKeeperLock()
	if lock == nil {
		return false, err
	}
	return true, lock.Close()
}

func (c keeperControl) Dial(context.Context) (io.ReadWriteCloser, int, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: c.boot.Socket})
	if err != nil {
		return nil, 0, err
	}
	pid, err := peerPID(conn)
	if err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	return conn, pid, nil
}

func peerPID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	if err := raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); err != nil {
		return 0, err
	}
	switch {
	case err != nil:
		return 0, err
	case int(cred.Uid) != os.Geteuid() || cred.Pid == 0:
		return 0, errors.New("the keeper's socket belongs to another user or PID namespace")
	}
	return int(cred.Pid), nil
}

// keeperStarter is nil if the keeper is to be a child of the daemon.
func (b *Backend) keeperStarter() driver.KeeperStarter {
	if starter, ok := b.driver.(driver.KeeperStarter); ok && starter.CanStartKeeper() {
		return starter
	}
	return nil
}

func (c keeperControl) Start(ctx context.Context) error {
	if starter := c.backend.keeperStarter(); starter != nil {
		return c.startService(ctx, starter)
	}
	return c.startChild(ctx)
}

// startService returns once a keeper has the lock. It asks again meanwhile, since the
// service of a keeper that has just exited can still be in the way.
func (c keeperControl) startService(ctx context.Context, starter driver.KeeperStarter) error {
	const timeout, askEvery = 30 * time.Second, 200 * time.Millisecond
	if err := c.TryProgram(ctx); err != nil {
		return fmt.Errorf("cannot run %s: %w; install tasklet-keeper beside taskletd", c.program, err)
	}
	boot := c.boot
	boot.Service = &bootstrap.Service{Lock: c.lock, Log: c.log}
	input, err := json.Marshal(boot)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	// A busy systemd can restart the keeper seconds before it answers us, so the lock is
	// watched meanwhile. Launches would otherwise wait, and an idle keeper would leave again.
	refused := make(chan error, 1)
	go func() {
		for ok := true; ok; ok = wait.Sleep(waiting, askEvery) {
			if err := starter.StartKeeper(ctx, c.program, input); err != nil {
				refused <- err
				return
			}
		}
	}()
	for wait.Sleep(waiting, 2*time.Millisecond) {
		if absent, err := c.Absent(); !absent {
			return err
		}
		if len(refused) > 0 {
			return fmt.Errorf("cannot start the keeper's service: %w", <-refused)
		}
	}
	return fmt.Errorf("the keeper's service has not started; see journalctl and %s: %w", c.log, waiting.Err())
}

// startChild hands the lock to a new keeper, so that there is no moment at which a second
// could start. The keeper does nothing until it has its instructions, which it gets only
// once it is out of our cgroup. Had it started a task before that, a stop of the daemon's
// service would kill the task.
func (c keeperControl) startChild(ctx context.Context) error {
	// Absent has just taken and closed this lock. A child that another goroutine forked
	// in that moment has a copy until it executes, so the lock can be busy for a little longer.
	lock, err := c.tryKeeperLock()
	for ; lock == nil; lock, err = c.tryKeeperLock() {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	defer lock.Close()
	_ = os.MkdirAll(filepath.Dir(c.log), 0o711)
	log, err := os.OpenFile(c.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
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

	boot := c.boot
	files := []uintptr{stdin.Fd(), log.Fd(), log.Fd(), lock.Fd()}
	boot.LockFD = len(files) - 1
	inherit := func(fd int) int {
		files = append(files, uintptr(fd))
		return len(files) - 1
	}
	defer crashpoint.Around(crashpoint.Spawn, "keeper")()
	var pid int
	c.backend.handles.passToKeeper(&boot, inherit, func() {
		pid, err = syscall.ForkExec(c.program, []string{c.program},
			&syscall.ProcAttr{Dir: "/", Files: files, Sys: &syscall.SysProcAttr{Setsid: true}})
	})
	_ = stdin.Close()
	if err != nil {
		return fmt.Errorf("cannot run %s: %w; install tasklet-keeper beside taskletd", c.program, err)
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	go func() { _, _ = process.Wait() }()

	if err := c.backend.driver.PlaceKeeper(ctx, pid); err != nil {
		return fmt.Errorf("cannot give the keeper a cgroup: %w", err)
	}
	defer crashpoint.Around(crashpoint.AskKeeper, "boot")()
	if c.backend.mirror != nil {
		boot.Records = c.backend.mirror.Snapshot()
	}
	return json.NewEncoder(instructions).Encode(boot)
}
