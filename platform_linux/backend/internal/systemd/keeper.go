//go:build linux

package systemd

import (
	"context"
	"os"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"tasklet/runtime/crashpoint"
)

const (
	// storedDescriptors is two for each task of a full node. The names of many more would not fit in a variable.
	storedDescriptors = 16384
	// The keeper is started again at once, unless it has died restartBurst times within restartInterval.
	restartPause    = time.Millisecond
	restartBurst    = 200
	restartInterval = 10 * time.Second
)

func (d *Driver) keeperService() string { return d.stem + "-keeper.service" }

// CanStartKeeper implements driver.KeeperStarter. A daemon in a container, or in a sandboxed
// service, sees other files than a process that systemd starts.
func (*Driver) CanStartKeeper() bool {
	own, ownErr := os.Stat("/proc/self/ns/mnt")
	systemds, err := os.Stat("/proc/1/ns/mnt")
	return ownErr == nil && err == nil && os.SameFile(own, systemds)
}

// StartKeeper implements driver.KeeperStarter.
func (d *Driver) StartKeeper(ctx context.Context, program string, input []byte) error {
	defer crashpoint.Around(crashpoint.StartUnit, "keeper")()
	defer d.stopEmptyKeeperScopes(ctx, 0)
	slice := unit{Name: d.stem + sliceSuffix, Properties: standing("tasklet's tasks")}
	success := struct{ Codes, Signals []int32 }{Codes: []int32{0}}
	properties := append(standing("tasklet's keeper, the parent of its tasks"),
		sd.PropSlice(slice.Name),
		sd.PropExecStart([]string{program}, false),
		property("StandardInput", "data"),
		sd.Property{Name: "StandardInputData", Value: dbus.MakeVariant(input)},

		property("Restart", "always"),
		sd.Property{Name: "RestartPreventExitStatus", Value: dbus.MakeVariant(success)}, // It has had nothing to keep.
		property("RestartUSec", uint64(restartPause.Microseconds())),
		property("StartLimitIntervalUSec", uint64(restartInterval.Microseconds())),
		sd.Property{Name: "StartLimitBurst", Value: dbus.MakeVariant(uint32(restartBurst))},
		property("CollectMode", "inactive-or-failed"),

		property("NotifyAccess", "main"),
		sd.Property{Name: "FileDescriptorStoreMax", Value: dbus.MakeVariant(uint32(storedDescriptors))},

		// A launcher sees its launch through when the keeper dies.
		property("KillMode", "process"),
		property("OOMPolicy", "continue"),
		property("IgnoreSIGPIPE", false),
		property("TasksMax", uint64(infinity)),
	)
	// The keeper, and so each task, gets the daemon's limits, as a child of the daemon would.
	properties = append(properties, ownLimits()...)
	return d.bus.do(ctx, func(ctx context.Context, conn *sd.Conn) error {
		if err := queueSlices(ctx, conn, []unit{slice}); err != nil {
			return err
		}
		_, err := conn.StartTransientUnitContext(ctx, d.keeperService(), "replace", properties, nil)
		if isError(err, unitExists) { // systemd is starting it again, or is about to forget it.
			return nil
		}
		return err
	})
}

func ownLimits() (properties []sd.Property) {
	for name, resource := range map[string]int{
		"NOFILE": unix.RLIMIT_NOFILE, "NPROC": unix.RLIMIT_NPROC, "CORE": unix.RLIMIT_CORE,
		"MEMLOCK": unix.RLIMIT_MEMLOCK, "STACK": unix.RLIMIT_STACK,
	} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil {
			properties = append(properties, property("Limit"+name, limit.Max), property("Limit"+name+"Soft", limit.Cur))
		}
	}
	return properties
}
