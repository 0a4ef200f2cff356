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
	"strings"
	"time"

	"github.com/moby/sys/signal"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/containers"
	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/proc"
	"tasklet/platform_linux/stdio"
	"tasklet/platform_linux/thread"
	"tasklet/platform_linux/visit"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

const keeperPatience = 5 * time.Second

// SignalName implements runtime.Sessions.
func (*Backend) SignalName(text string) (string, error) {
	code, err := signal.ParseSignal(strings.TrimSpace(text))
	if name := containers.SignalName(code); err == nil && name != "" {
		return name, nil
	}
	return "", runtime.Refuse("unknown signal %.40q; give a name such as HUP or SIGUSR1, or its number", text)
}

// readAlive is ReadRunning with the main process's handle held.
func (b *Backend) readAlive(ctx context.Context, id runtime.ID) (record.Record, error) {
	rec, err := b.ReadRunning(ctx, id)
	if err == nil && !b.handles.alive(rec) {
		err = runtime.ErrNotRunning
	}
	return rec, err
}

// Signal implements runtime.Sessions.
func (b *Backend) Signal(ctx context.Context, id runtime.ID, name string, all bool) error {
	code, err := signal.ParseSignal(name)
	if err != nil {
		return runtime.Refuse("%w", err)
	}
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return err
	}
	return b.send(ctx, rec, code, all)
}

// send signals a unit's main process, or all of its processes.
func (b *Backend) send(ctx context.Context, rec record.Record, code unix.Signal, all bool) error {
	if rec.Container() != nil {
		containers.AwaitCommand(ctx, rec.PID)
	}
	if all {
		return b.tree(rec).Signal(code)
	}
	return b.handles.signal(rec.ID, code)
}

// Exec implements runtime.Sessions.
func (b *Backend) Exec(ctx context.Context, id runtime.ID, launch runtime.Launch, streams runtime.Streams) (int, error) {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return 0, err
	} else if rec.Container() != nil {
		return b.asContainer(rec).Exec(ctx, launch, streams)
	}
	plan := launcher.Plan{Workload: rec.Workload, Dir: launch.Sandbox, OOMScore: oomScore(launch.Limits, b.info.MemoryBytes)}
	if err := b.planCommand(&plan, launch, streams.Terminal); err != nil {
		return 0, runtime.Refuse("%w", err)
	}
	if rec.Workload != "" {
		plan.Entry.Move = b.cgroups.Find(rec.Workload).Beside(rec.PID)
	}
	code, err := visit.Run(ctx, b.workshop.InitProgram, plan, streams)
	if err != nil && ctx.Err() == nil && !b.stillAlive(id) {
		err = runtime.ErrNotRunning
	}
	return code, err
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
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), keeperPatience)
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
	if !b.stillAlive(id) { // or the PID may have been another's
		return nil, runtime.ErrNotRunning
	} else if err := cmp.Or(ownerErr, err); err != nil {
		return nil, err
	}
	err = thread.Spend(func() error {
		if err := enterNetwork(network); err != nil {
			return err
		}
		// A socket belongs to the thread's file system user, which is what firewall rules see.
		_, _ = unix.Setfsgid(gid), unix.Setfsuid(uid) // neither can fail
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
