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

	"tasklet/platform_linux/reaper"
	"tasklet/runtime/crashpoint"
)

// keeperSite implements keeper.Site.
type keeperSite struct {
	backend *Backend
	program string
	log     string
	// lock is what the keeper holds a lock on: a file that exists, or a folder.
	lock string
	boot reaper.Boot
}

func (b *Backend) newKeeperSite(config Config) keeperSite {
	stem := filepath.Join(config.RunDir, "keeper-"+b.instance())
	site := keeperSite{
		backend: b,
		program: config.KeeperProgram,
		log:     filepath.Join(config.RunDir, "keeper.log"),
		lock:    stem + ".lock",
		boot:    reaper.Boot{Version: reaper.BootVersion, Socket: stem + ".sock", Cgroups: b.cgroups},
	}
	if b.home != "" {
		site.boot.RecordDir = filepath.Join(b.home, recordsDir)
		site.lock = filepath.Join(site.boot.RecordDir, "cgroup.procs") // the daemon has the folder's
	}
	return site
}

// vacancy returns the keeper's lock if no keeper has it.
func (s keeperSite) vacancy() (*os.File, error) {
	_ = os.MkdirAll(s.lock, 0o700) // unless it is there
	return tryLock(s.lock)
}

func (s keeperSite) Program() string { return s.program }
func (s keeperSite) Log() string     { return s.log }

func (s keeperSite) TryProgram(ctx context.Context) error {
	return exec.CommandContext(ctx, s.program, "--version").Run()
}

func (keeperSite) Wake(keeper *os.Process) { _ = keeper.Signal(unix.SIGCONT) }

func (s keeperSite) Current(pid int) bool {
	running, err1 := os.Stat("/proc/" + strconv.Itoa(pid) + "/exe")
	installed, err2 := os.Stat(s.program)
	return err1 != nil || err2 != nil || os.SameFile(running, installed)
}

func (s keeperSite) Vacant() (bool, error) {
	lock, err := s.vacancy()
	if lock == nil {
		return false, err
	}
	return true, lock.Close()
}

func (s keeperSite) Dial(context.Context) (io.ReadWriteCloser, int, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: s.boot.Socket})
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

// Start hands the lock to a new keeper. The keeper does nothing until it has
// its instructions, which it gets only once it is out of our cgroup.
func (s keeperSite) Start(ctx context.Context) error {
	// Vacant's own lock lingers if a fork of ours has copied it.
	lock, err := s.vacancy()
	for ; lock == nil; lock, err = s.vacancy() {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	defer lock.Close()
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
	defer crashpoint.Around(crashpoint.Spawn, "keeper")()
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
	defer crashpoint.Around(crashpoint.AskKeeper, "boot")()
	if s.backend.mirror != nil {
		boot.Records = s.backend.mirror.Snapshot()
	}
	return json.NewEncoder(instructions).Encode(boot)
}
