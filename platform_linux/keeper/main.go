//go:build linux

// Package keeper is the keeper on Linux: the parent of every task.
//
// It runs in tasklet-keeper. It starts launchers, waits for main processes, watches
// for OOM kills, and kills what a task leaves behind. It makes no cgroup and never
// enters a task's, where it could be frozen or throttled along with that task.
package keeper

import (
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/xattr"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/platform_linux/protocol/launchapi"
	keepercore "tasklet/runtime/keeper"
	"tasklet/runtime/record"
)

const (
	// checkInterval is how often a keeper without a daemon looks after its socket.
	checkInterval = 200 * time.Millisecond
	// idleChecks in a row with nothing to keep, and it exits.
	idleChecks = 10
)

// Main runs the keeper until it has neither a daemon nor anything to keep.
func Main() error {
	boot, err := readBoot()
	if err != nil {
		return err
	}
	go proc.GrowDescriptorTable()
	proc.IgnoreNoSignal()
	unix.Umask(0o022)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0) // needs CAP_SYS_RESOURCE

	var store record.Store = xattr.Store{Dir: boot.RecordDir}
	var memory *record.Memory
	if boot.RecordDir == "" {
		kept, err := newMemoryStore(boot.Records, launchapi.LaunchDir(boot.LaunchDir()))
		if err != nil {
			return err
		}
		memory = kept.Memory
		store = kept
	}
	h, err := newHost(boot, store, memory)
	if err != nil {
		return err
	}
	h.openPins()
	k, err := keepercore.New(store, h)
	if err != nil {
		return err
	}
	h.sweepPins()
	h.run()
	hangUp, err := h.listen(k)
	if err != nil {
		return err
	}

	for idle := 0; idle < idleChecks; {
		if daemons, _ := k.Activity(); daemons > 0 {
			k.AwaitNoDaemon()
			idle = 0
		}
		time.Sleep(checkInterval)
		daemons, units := k.Activity()
		reachable := true
		if _, err := os.Stat(boot.Socket); daemons == 0 && errors.Is(err, fs.ErrNotExist) {
			// The run folder was deleted. The next daemon makes it again.
			next, err := h.listen(k)
			if reachable = err == nil; reachable {
				hangUp()
				hangUp = next
			}
		}
		if daemons > 0 || units > 0 || memory != nil && reachable {
			idle = 0
		} else {
			idle++
		}
	}
	h.closePins()
	return nil
}

// listen opens the consoles' socket first, so a daemon that has the keeper's has both.
func (h *host) listen(k *keepercore.Keeper) (hangUp func(), err error) {
	consoles, err := listen(consoleapi.Address(h.boot.Socket), h.consoles.Serve)
	if err != nil {
		return nil, err
	}
	requests, err := listen(&net.UnixAddr{Net: "unix", Name: h.boot.Socket}, func(conn *net.UnixConn) { k.Serve(conn) })
	if err != nil {
		return nil, errors.Join(err, consoles.Close())
	}
	return func() {
		_ = consoles.Close()
		_ = requests.Close()
	}, nil
}

func listen(address *net.UnixAddr, serve func(*net.UnixConn)) (*net.UnixListener, error) {
	_ = os.Remove(address.Name) // we hold the lock, so it is stale
	listener, err := net.ListenUnix(address.Net, address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				slog.Warn("cannot accept", "error", err)
				time.Sleep(checkInterval)
			default:
				go serve(conn)
			}
		}
	}()
	return listener, os.Chmod(address.Name, 0o600)
}
