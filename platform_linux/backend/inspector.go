//go:build linux

package backend

import (
	"cmp"
	"context"
	"io"

	"tasklet/platform_linux/backend/internal/cgroupfs"
	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/backend/internal/systemd"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/xattr"
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
)

// Inspector looks at an instance from outside. It takes no lock and changes
// nothing, so a daemon may be running or starting meanwhile.
type Inspector struct {
	// Driver is never Auto.
	Driver DriverName
	// Root is the cgroup of the records, and empty with the driver None.
	Root cgroup.Root

	config  Config
	backend *Backend
	control keeperControl
}

// NewInspector finds the instance that Open would.
func NewInspector(config Config) (*Inspector, error) {
	if config.Driver == Auto {
		config.Driver = choose(config.CgroupRoot)
	}
	b := &Backend{driver: driver.None{}}
	in := &Inspector{Driver: config.Driver, config: config, backend: b}
	if in.Driver != None {
		if err := in.findCgroups(cmp.Or(config.CgroupRoot, defaultRoot)); err != nil {
			return nil, err
		}
		b.home = in.Root.Home
	}
	b.containers = b.newContainerManager(config)
	in.control = b.newKeeperControl(config)
	b.Core = lifecycle.New(host{b}, xattr.Store{Dir: in.control.boot.RecordDir}, in.control)
	return in, nil
}

func (in *Inspector) findCgroups(name string) (err error) {
	if in.Driver == Cgroupfs {
		in.Root, err = cgroup.Resolve(name)
		in.backend.driver = cgroupfs.Existing(in.Root)
		in.backend.cgroups = &in.Root.Group
		return err
	}
	stem, err := systemd.Stem(name)
	if err != nil {
		return err
	}
	d, err := systemd.New(stem)
	if err != nil {
		return err
	}
	in.backend.driver = d
	in.backend.cgroups = new(d.Root())
	in.Root, err = cgroup.Resolve("/" + stem)
	return err
}

// Close ends any connection to systemd.
func (in *Inspector) Close() { in.backend.driver.Close() }

// Made reports whether a daemon has made the cgroup root since the last boot or purge.
func (in *Inspector) Made() bool { return in.Driver != None && cgroup.Exists(in.Root.Home, recordsDir) }

// Foreign reports whether the cgroup root holds something else's processes or cgroups.
func (in *Inspector) Foreign() bool { return in.Driver != None && !in.Made() && inUse(in.Root) }

// MadeWith returns the driver and folders that the root has records for, if
// those differ from the inspector's.
func (in *Inspector) MadeWith() (other Config, differs bool) {
	found, differs := otherStamp(in.Root.Home, stampOf(in.config))
	return Config{Driver: found.Driver, RunDir: found.RunDir, DataDir: found.DataDir}, differs
}

// Units reads the records, and finds the workloads and folders that have none.
// With the driver None the records are the keeper's, and it finds nothing.
func (in *Inspector) Units(ctx context.Context) ([]runtime.Unit, error) {
	if in.Driver == None {
		return nil, nil
	}
	return in.backend.List(ctx)
}

// DialKeeper also reports whether the keeper runs the installed program.
func (in *Inspector) DialKeeper(ctx context.Context) (conn io.ReadWriteCloser, pid int, current bool, err error) {
	conn, pid, err = in.control.Dial(ctx)
	return conn, pid, err == nil && in.control.Current(pid), err
}
