//go:build linux

package reaper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/proc"
	"tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

// spareLaunchers are started ahead, which halves the time of a launch.
const spareLaunchers = 2

// child is the keeper's end of a launcher.
type child struct {
	host    *host
	process *process
	pid     int
	socket  *os.File
	running bool // guarded by host.mu
}

// NewLauncher implements keeper.Host.
func (h *host) NewLauncher() (keeper.Launcher, error) {
	for {
		select {
		case spare := <-h.spares:
			go h.addSpare()
			h.mu.Lock()
			dead := spare.process.exited
			h.mu.Unlock()
			if !dead {
				return spare, nil
			}
			spare.Discard()
		default:
			c, err := h.spawn()
			if err != nil {
				return nil, fmt.Errorf("cannot start a launcher: %w", err)
			}
			return c, nil
		}
	}
}

func (h *host) addSpare() {
	if spare, err := h.spawn(); err == nil {
		h.spares <- spare
	} else {
		time.AfterFunc(time.Second, h.addSpare)
	}
}

func (h *host) spawn() (*child, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	_ = unix.SetNonblock(pair[0], true)
	c := &child{host: h, socket: os.NewFile(uintptr(pair[0]), "launcher")}

	h.forking.Lock()
	defer h.forking.Unlock()
	// /proc/self/exe is this version even after the file has been replaced.
	c.pid, err = syscall.ForkExec("/proc/self/exe", []string{launcher.Name}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1"},
		Files: []uintptr{0, 1, 2, launcher.SocketFD: uintptr(pair[1])},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err == nil {
		c.process, err = h.addChild(c.pid)
	}
	if err != nil {
		_ = c.socket.Close()
		return nil, err
	}
	return c, nil
}

// addChild notes a process that cannot have been reaped yet.
func (h *host) addChild(pid int) (*process, error) {
	stat, err := proc.ReadStat(pid)
	if err != nil {
		return nil, err
	}
	p := newProcess(record.Process{PID: pid, Birth: stat.Birth})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.children[pid] = p
	return p, nil
}

// Ready implements keeper.Launcher.
func (c *child) Ready() (int, error) {
	if _, err := c.socket.Read(make([]byte, 1)); err != nil {
		return 0, fmt.Errorf("the launcher died: %w", err)
	}
	return c.pid, nil
}

// Run implements keeper.Launcher.
func (c *child) Run(encoded json.RawMessage, claim func(record.Process) error) (record.Process, error) {
	defer c.socket.Close()
	h := c.host
	h.mu.Lock()
	c.running = true
	identity := c.process.Process
	h.mu.Unlock()

	var plan launcher.Plan
	err := json.Unmarshal(encoded, &plan)
	forks := plan.Entry.CloneInto != ""
	if forks {
		identity = record.Process{}
	}
	identity.Workload = plan.Workload
	if err == nil {
		err = claim(identity)
	}
	var report launcher.Report
	if err == nil {
		report, err = c.exchange(encoded)
	}
	if err == nil && !forks {
		return identity, nil
	}

	h.mu.Lock()
	h.forget(c.process)
	h.mu.Unlock()
	if err != nil || report.Child == 0 {
		// Without a child, the launcher was killed and the claim is all that is known.
		return identity, err
	}
	if p, err := h.addChild(report.Child); err == nil {
		identity.PID, identity.Birth = p.PID, p.Birth
	}
	return identity, nil
}

func (c *child) exchange(plan json.RawMessage) (launcher.Report, error) {
	var report launcher.Report
	if _, err := c.socket.Write(plan); err != nil {
		return report, fmt.Errorf("the launcher died: %w", err)
	}
	if err := json.NewDecoder(c.socket).Decode(&report); err != nil && !errors.Is(err, io.EOF) {
		return report, fmt.Errorf("the launcher died: %w", err)
	}
	if report.Error != "" {
		return report, errors.New(report.Error)
	}
	return report, nil
}

// Discard implements keeper.Launcher.
func (c *child) Discard() {
	h := c.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if handle, _, err := proc.Open(c.pid, c.process.Birth); err == nil {
		_ = handle.Signal(unix.SIGKILL)
		handle.Close()
	}
	if !c.running {
		_ = c.socket.Close()
		h.forget(c.process)
	}
}
