//go:build linux

package keeper

import (
	"fmt"
	"time"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime/crashpoint"
	keepercore "tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

// spareLaunchers wait for work, so that a launch need not wait for one to start.
const spareLaunchers = 2

// child is the keeper's end of a launcher.
type child struct {
	host    *host
	process *process
	pid     int
	conn    *launchapi.Conn
}

// NewLauncher implements keepercore.Host.
func (h *host) NewLauncher() (keepercore.Launcher, error) {
	for {
		select {
		case spare := <-h.spares:
			h.mu.Lock()
			dead := spare.process.exited
			h.mu.Unlock()
			if !dead {
				return &lease{child: spare}, nil
			}
			spare.retire()
		default:
			c, err := h.spawn()
			if err != nil {
				return nil, fmt.Errorf("cannot start a launcher: %w", err)
			}
			return &lease{child: c}, nil
		}
	}
}

// replaceSpare first lets the launch that used one be answered, if it can.
func (h *host) replaceSpare() {
	time.AfterFunc(time.Duration(len(h.spares))*3*time.Millisecond, h.addSpare)
}

func (h *host) addSpare() {
	if len(h.spares) == cap(h.spares) {
		return
	}
	if spare, err := h.spawn(); err == nil {
		spare.keepAsSpare()
	}
}

// keepAsSpare makes the launcher a spare, if one is wanted.
func (c *child) keepAsSpare() {
	select {
	case c.host.spares <- c:
	default:
		c.close()
	}
}

// close makes the launcher exit.
func (c *child) close() {
	c.conn.Close()
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	c.host.forget(c.process)
}

func (c *child) retire() {
	c.close()
	c.host.replaceSpare()
}

func (h *host) spawn() (*child, error) {
	defer crashpoint.Around(crashpoint.Spawn, "launcher")()
	conn, theirs, err := launchapi.NewConn()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	c := &child{host: h, conn: conn}

	h.forking.Lock()
	defer h.forking.Unlock()
	c.pid, err = launchapi.Spawn(int(theirs.Fd()))
	if err == nil {
		c.process, err = h.addChild(c.pid)
	}
	if err != nil {
		c.conn.Close()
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
