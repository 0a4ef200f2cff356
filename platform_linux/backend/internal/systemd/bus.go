//go:build linux

package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/containerd/cgroups/v3"
	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"tasklet/runtime/crashpoint"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/wait"
)

const (
	// timeout covers a re-execution of systemd, during which it does not listen.
	timeout     = 20 * time.Second
	dialTimeout = 5 * time.Second
	poll        = 20 * time.Millisecond
	// concurrentStops are under way at once. One that takes longer than slowStop no longer counts.
	concurrentStops = 4
	slowStop        = 2 * time.Second
)

// bus is a connection to systemd that is made again whenever it has broken. It
// is the private one, so a restart of the D-Bus daemon does not touch it.
type bus struct {
	// turn holds one token, which guards conn and hangUp.
	turn   chan struct{}
	conn   *sd.Conn
	hangUp context.CancelFunc
	// stops holds a token for each stop that counts.
	stops chan struct{}
	jobs  jobWatcher
}

func newBus() *bus {
	return &bus{turn: make(chan struct{}, 1), hangUp: func() {}, stops: make(chan struct{}, concurrentStops), jobs: jobWatcher{waiting: map[chan jobEnd]string{}}}
}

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
		signals := make(chan *dbus.Signal, 1024)
		conn.Signal(signals)
		go b.jobs.follow(signals)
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
	ctx, cancel := context.WithTimeout(ctx, timeout)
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
		arrived := func() bool { return within(pid, slices[len(slices)-1].Name) }
		return b.jobs.await(ctx, conn, scope.Name, arrived, func() (int, error) {
			job, err := conn.StartTransientUnitAux(ctx, scope.Name, "replace", scope.Properties, slices, nil)
			if !isError(err, unitExists, propertyReadOnly) {
				return job, err
			}
			return startOneByOne(ctx, conn, scope, slices)
		})
	})
}

// startOneByOne is the slower way, for when some of the units are there already.
func startOneByOne(ctx context.Context, conn *sd.Conn, scope unit, slices []unit) (int, error) {
	if err := queueSlices(ctx, conn, slices); err != nil {
		return 0, err
	}
	job, err := conn.StartTransientUnitContext(ctx, scope.Name, "replace", scope.Properties, nil)
	if isError(err, propertyReadOnly) { // too old to have an OOM policy for scopes
		job, err = conn.StartTransientUnitContext(ctx, scope.Name, "replace", scope.Properties[:len(scope.Properties)-1], nil)
	}
	if isError(err, unitExists) { // our own, from before the connection broke
		return conn.StartUnitContext(ctx, scope.Name, "replace", nil)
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
		return b.jobs.await(ctx, conn, slices[len(slices)-1].Name, made, func() (int, error) {
			return conn.StartUnitContext(ctx, slices[len(slices)-1].Name, "replace", nil)
		})
	})
}

// stop takes turns with other stops. systemd reads all requests before it runs a job, so on
// a slow host a whole backlog of stops would time out together, and hold up launches meanwhile.
func (b *bus) stop(ctx context.Context, name string) error {
	select {
	case b.stops <- struct{}{}:
	case <-ctx.Done():
		return fmt.Errorf("cannot stop %s: %w", name, ctx.Err())
	}
	endTurn := sync.OnceFunc(func() { <-b.stops })
	defer endTurn()
	defer time.AfterFunc(slowStop, endTurn).Stop()

	defer crashpoint.Around(crashpoint.StopUnit)()
	err := b.do(ctx, func(ctx context.Context, conn *sd.Conn) error {
		return b.jobs.await(ctx, conn, name, func() bool { return false }, func() (int, error) {
			return conn.StopUnitContext(ctx, name, "replace", nil)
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

// within reports whether, for each controller that sets a limit, a process is
// in or beneath a cgroup with that last name.
func within(pid int, base string) bool {
	legacy, unified, err := cgroups.ParseCgroupFileUnified("/proc/" + strconv.Itoa(pid) + "/cgroup")
	if err != nil {
		return false
	}
	for _, controller := range []string{"cpu", "memory", "pids"} {
		if !strings.Contains(cmp.Or(legacy[controller], unified)+"/", "/"+base+"/") {
			return false
		}
	}
	return true
}
