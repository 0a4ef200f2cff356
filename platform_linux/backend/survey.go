//go:build linux

package backend

import (
	"cmp"
	"context"
	"io"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/cgroupfs"
	"tasklet/platform_linux/driver"
	"tasklet/platform_linux/systemd"
	"tasklet/platform_linux/xattr"
	"tasklet/runtime"
	"tasklet/runtime/lifecycle"
)

// Survey looks at an instance from outside. It takes no lock and changes
// nothing, so a daemon may be running or starting meanwhile.
type Survey struct {
	// Driver is never Auto.
	Driver DriverName
	// Root is the cgroup of the records, and empty with the driver None.
	Root cgroup.Root

	config  Config
	backend *Backend
	site    keeperSite
}

// NewSurvey finds the instance that Open would.
func NewSurvey(config Config) (*Survey, error) {
	if config.Driver == Auto {
		config.Driver = choose(config.CgroupRoot)
	}
	b := &Backend{driver: driver.None{}}
	s := &Survey{Driver: config.Driver, config: config, backend: b}
	if s.Driver != None {
		if err := s.findCgroups(cmp.Or(config.CgroupRoot, defaultRoot)); err != nil {
			return nil, err
		}
		b.home = s.Root.Home
	}
	b.workshop, s.site = b.newWorkshop(config), b.newKeeperSite(config)
	b.Core = lifecycle.New(host{b}, xattr.Store{Dir: s.site.boot.RecordDir}, s.site)
	return s, nil
}

func (s *Survey) findCgroups(name string) (err error) {
	if s.Driver == Cgroupfs {
		s.Root, err = cgroup.Resolve(name)
		s.backend.driver, s.backend.cgroups = cgroupfs.Existing(s.Root), &s.Root.Group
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
	s.backend.driver, s.backend.cgroups = d, new(d.Root())
	s.Root, err = cgroup.Resolve("/" + stem)
	return err
}

// Close ends any connection to systemd.
func (s *Survey) Close() { s.backend.driver.Close() }

// Made reports whether a daemon has made the cgroup root since the last boot or purge.
func (s *Survey) Made() bool { return s.Driver != None && cgroup.Exists(s.Root.Home, recordsDir) }

// Foreign reports whether the cgroup root holds something else's processes or cgroups.
func (s *Survey) Foreign() bool { return s.Driver != None && !s.Made() && inUse(s.Root) }

// MadeWith returns the driver and folders that the root has records for, if
// those differ from the survey's.
func (s *Survey) MadeWith() (other Config, differs bool) {
	found, differs := otherStamp(s.Root.Home, stampOf(s.config))
	return Config{Driver: found.Driver, RunDir: found.RunDir, DataDir: found.DataDir}, differs
}

// Units reads the records, and finds the workloads and folders that have none.
// With the driver None the records are the keeper's, and it finds nothing.
func (s *Survey) Units(ctx context.Context) ([]runtime.Unit, error) {
	if s.Driver == None {
		return nil, nil
	}
	return s.backend.Survey(ctx)
}

// DialKeeper also reports whether the keeper runs the installed program.
func (s *Survey) DialKeeper(ctx context.Context) (conn io.ReadWriteCloser, pid int, current bool, err error) {
	conn, pid, err = s.site.Dial(ctx)
	return conn, pid, err == nil && s.site.Current(pid), err
}
