//go:build linux

package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"tasklet/platform_linux/cgroup"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/wait"
)

const (
	// patience covers a re-execution of systemd, during which it does not listen.
	patience    = 20 * time.Second
	dialTimeout = 5 * time.Second
	poll        = 20 * time.Millisecond
)

// bus is a connection to systemd that is made again whenever it has broken. It
// is the private one, so a restart of the D-Bus daemon does not touch it.
type bus struct {
	// turn holds one token, which guards conn and hangUp.
	turn   chan struct{}
	conn   *sd.Conn
	hangUp context.CancelFunc
}

func newBus() *bus { return &bus{turn: make(chan struct{}, 1), hangUp: func() {}} }

func (b *bus) connect(ctx context.Context) (*sd.Conn, error) {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if b.conn != nil && b.conn.Connected() {
		return b.conn, nil
	}
	b.hangUp()
	life, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(dialing, hangUp)() // the library's own context is for life
	var err error
	b.hangUp = hangUp
	// The library asks for two connections, and systemd would send every signal to both.
	b.conn, err = sd.NewConnection(sync.OnceValues(func() (*dbus.Conn, error) {
		conn, err := dbus.Dial("unix:path=/run/systemd/private", dbus.WithContext(life))
		if err != nil {
			return nil, err
		}
		return conn, conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))})
	}))
	return b.conn, err
}

func (b *bus) close() {
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	b.hangUp()
}

// do repeats use, which must be safe to repeat, until systemd has answered.
func (b *bus) do(ctx context.Context, use func(context.Context, *sd.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		conn, err := b.connect(ctx)
		if err == nil {
			err = use(ctx, conn)
			if _, refused := errors.AsType[dbus.Error](err); err == nil || refused || errors.Is(err, errJobFailed) {
				return err
			}
		}
		if !wait.Sleep(ctx, poll) {
			return fmt.Errorf("systemd is %w: %w", lifecycle.ErrUnavailable, err)
		}
	}
}

var errJobFailed = errors.New("systemd's job failed")

// await queues a job and waits until it has ended, or until the OS shows its
// effect: with many units, systemd takes milliseconds more to say so.
func await(ctx context.Context, conn *sd.Conn, inEffect func() bool, queue func(result chan<- string) (int, error)) error {
	result := make(chan string, 1) // the library holds a lock while it sends
	if _, err := queue(result); err != nil {
		return err
	}
	for began := time.Now(); conn.Connected(); {
		if inEffect() {
			return nil
		}
		select {
		case outcome := <-result:
			if outcome != "done" {
				return fmt.Errorf("%w (%s); see journalctl", errJobFailed, outcome)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(time.Millisecond+time.Since(began)/50, poll)):
		}
	}
	return dbus.ErrClosed
}

// The errors of systemd's that we expect.
const (
	unitExists       = "org.freedesktop.systemd1.UnitExists"
	noSuchUnit       = "org.freedesktop.systemd1.NoSuchUnit"
	propertyReadOnly = "org.freedesktop.DBus.Error.PropertyReadOnly"
)

func isError(err error, names ...string) bool {
	refusal, ok := errors.AsType[dbus.Error](err)
	return ok && slices.Contains(names, refusal.Name)
}

// unit is a transient unit to make.
type unit = sd.PropertyCollection

// start makes a scope and the slices above it that may be missing, outermost
// first. It returns when the process is in the scope.
func (b *bus) start(ctx context.Context, pid int, scope unit, slices ...unit) error {
	defer crashpoint.Around(crashpoint.StartUnit, "scope")()
	scope.Properties = append(scope.Properties,
		sd.PropSlice(slices[len(slices)-1].Name),
		sd.PropPids(uint32(pid)),
		property("TasksMax", uint64(infinity)),
		property("CollectMode", "inactive-or-failed"),
		// By default systemd would stop the scope, and hide the true signal.
		property("OOMPolicy", "continue"),
	)
	return b.do(ctx, func(ctx context.Context, conn *sd.Conn) error {
		arrived := func() bool { return cgroup.Within(pid, slices[len(slices)-1].Name) }
		return await(ctx, conn, arrived, func(result chan<- string) (int, error) {
			job, err := conn.StartTransientUnitAux(ctx, scope.Name, "replace", scope.Properties, slices, result)
			if !isError(err, unitExists, propertyReadOnly) {
				return job, err
			}
			return startOneByOne(ctx, conn, scope, slices, result)
		})
	})
}

// startOneByOne is the slower way, for when some of the units are there already.
func startOneByOne(ctx context.Context, conn *sd.Conn, scope unit, slices []unit, result chan<- string) (int, error) {
	if err := queueSlices(ctx, conn, slices); err != nil {
		return 0, err
	}
	job, err := conn.StartTransientUnitContext(ctx, scope.Name, "replace", scope.Properties, result)
	if isError(err, propertyReadOnly) { // too old to have an OOM policy for scopes
		job, err = conn.StartTransientUnitContext(ctx, scope.Name, "replace", scope.Properties[:len(scope.Properties)-1], result)
	}
	if isError(err, unitExists) { // our own, from before the connection broke
		return conn.StartUnitContext(ctx, scope.Name, "replace", result)
	}
	return job, err
}

func queueSlices(ctx context.Context, conn *sd.Conn, slices []unit) error {
	defer crashpoint.Around(crashpoint.StartUnit, "slices")()
	for _, slice := range slices {
		if _, err := conn.StartTransientUnitContext(ctx, slice.Name, "replace", slice.Properties, nil); err != nil && !isError(err, unitExists) {
			return err
		}
	}
	return nil
}

// startSlices makes slices, outermost first, and waits for the last.
func (b *bus) startSlices(ctx context.Context, made func() bool, slices []unit) error {
	return b.do(ctx, func(ctx context.Context, conn *sd.Conn) error {
		if err := queueSlices(ctx, conn, slices); err != nil || made() {
			return err
		}
		return await(ctx, conn, made, func(result chan<- string) (int, error) {
			return conn.StartUnitContext(ctx, slices[len(slices)-1].Name, "replace", result)
		})
	})
}

func (b *bus) stop(ctx context.Context, name string) error {
	defer crashpoint.Around(crashpoint.StopUnit)()
	err := b.do(ctx, func(ctx context.Context, conn *sd.Conn) error {
		return await(ctx, conn, func() bool { return false }, func(result chan<- string) (int, error) {
			return conn.StopUnitContext(ctx, name, "replace", result)
		})
	})
	if err != nil && !isError(err, noSuchUnit) {
		return fmt.Errorf("cannot stop %s: %w", name, err)
	}
	return nil
}

func property[T bool | string | uint64 | []string](name string, value T) sd.Property {
	return sd.Property{Name: name, Value: dbus.MakeVariant(value)}
}
