//go:build linux

// Package fdstore is the helper that holds copies of consoles' descriptors, so that they stay
// open while there is no keeper. It runs as tasklet-fdstore, which the keeper starts.
//
// It never reads or writes them, and knows nothing of tasks, so that it has no cause to crash or to be upgraded.
package fdstore

import (
	"errors"
	"net"
	"os"
	"runtime/debug"
	"time"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
)

// checkInterval is how often a store without a keeper looks whether one could still find it.
const checkInterval = 200 * time.Millisecond

// gcPercent is low because Go would let 4 MiB of garbage gather, which is many times what the store holds.
const gcPercent = 10

// Main serves one keeper after another. It returns when it has no keeper, and either holds nothing or has lost its socket.
func Main() error {
	_ = cgroup.Write("/proc/self", "comm", launchapi.FDStoreName) // or ps would show "exe"
	debug.SetGCPercent(gcPercent)
	socket := os.NewFile(launchapi.SocketFD, "socket")
	inherited, err := net.FileListener(socket)
	if err := errors.Join(err, socket.Close()); err != nil {
		return err
	}
	listener := inherited.(*net.UnixListener)
	path := listener.Addr().String()
	own, err := os.Lstat(path)
	if err != nil {
		return err
	}
	held := map[runtime.ID]consoleapi.Files{}
	for {
		_ = listener.SetDeadline(time.Now().Add(checkInterval))
		if keeper, err := listener.AcceptUnix(); err == nil {
			serve(keeper, held)
			if len(held) == 0 {
				return nil
			}
		} else if !isAt(path, own) {
			return nil
		}
	}
}

func isAt(path string, file os.FileInfo) bool {
	now, err := os.Lstat(path)
	return err == nil && os.SameFile(file, now)
}

// serve follows the protocol of consoleapi.StoreAddress until the keeper has gone.
func serve(keeper *net.UnixConn, held map[runtime.ID]consoleapi.Files) {
	defer keeper.Close()
	for id, files := range held {
		_ = consoleapi.Send(keeper, consoleapi.Message{Unit: id}, files)
	}
	_ = consoleapi.Send(keeper, consoleapi.Message{}, nil)
	for {
		m, files, err := consoleapi.Receive(keeper)
		if m.Unit == "" {
			return
		} else if err != nil { // We are out of descriptors, and keep those that we have.
			continue
		}
		held[m.Unit].Close()
		held[m.Unit] = files
		if len(files) == 0 {
			delete(held, m.Unit)
		}
	}
}
