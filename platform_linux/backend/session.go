//go:build linux

package backend

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/stdio"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

const keeperTimeout = 5 * time.Second

// readAlive is ReadRunning with the main process's handle held.
func (b *Backend) readAlive(ctx context.Context, id runtime.ID) (record.Record, error) {
	rec, err := b.ReadRunning(ctx, id)
	if err == nil && !b.handles.alive(rec) {
		err = runtime.ErrNotRunning
	}
	return rec, err
}

func (b *Backend) stillAlive(id runtime.ID) bool {
	alive, _ := b.handles.poll(id)
	return alive
}

// Attach implements runtime.Sessions.
func (b *Backend) Attach(ctx context.Context, id runtime.ID, streams runtime.Streams, last bool) error {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return err
	}
	config := rec.Process.Streams()
	if config == nil {
		return runtime.Refuse("it has no console")
	}
	left := make(chan struct{})
	err = stdio.Attach(ctx, b.consoles, id, config.Console, streams, func() (stay bool) {
		if !last || config.Terminal {
			close(left)
			return false
		}
		// The client may have gone, and the unit must get its end of input all the same.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), keeperTimeout)
		defer cancel()
		_ = b.consoles.CloseStdin(ctx, id)
		b.handles.closeStdin(id)
		return true
	})
	select {
	case <-left:
	default:
		if err == nil && ctx.Err() == nil && b.stillAlive(id) {
			err = errors.New("the output was cut off, because it was not read or the keeper was replaced; attach again")
		}
	}
	return err
}

// Connect implements runtime.Sessions.
func (b *Backend) Connect(ctx context.Context, id runtime.ID, to netip.AddrPort) (conn net.Conn, err error) {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return nil, err
	}
	dial := func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", to.String()) // a literal, so the socket is made on this thread
		return err
	}
	if os.Geteuid() != 0 { // the unit is then ours, on our network
		err = dial()
		return conn, err
	}
	uid, gid, ownerErr := proc.Owner(rec.PID)
	network, err := os.Open("/proc/" + strconv.Itoa(rec.PID) + "/ns/net")
	if err == nil {
		defer network.Close()
	}
	// Both were found by PID. They are the unit's only if its process has not exited since.
	if !b.stillAlive(id) {
		return nil, runtime.ErrNotRunning
	} else if err := cmp.Or(ownerErr, err); err != nil {
		return nil, err
	}
	err = thread.RunDisposable(func() error {
		if err := enterNetwork(network); err != nil {
			return err
		}
		// A socket belongs to the thread's file system user, which is what firewall rules see.
		// Neither call can fail.
		_ = unix.Setfsgid(gid)
		_ = unix.Setfsuid(uid)
		return dial()
	})
	return conn, err
}

// enterNetwork needs no privilege to stay where it is.
func enterNetwork(namespace *os.File) error {
	wanted, err1 := namespace.Stat()
	own, err2 := os.Stat("/proc/thread-self/ns/net")
	if err1 == nil && err2 == nil && os.SameFile(wanted, own) {
		return nil
	}
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}
