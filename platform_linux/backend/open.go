//go:build linux

package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/util"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cgroup"
	"tasklet/platform_linux/cgroupfs"
	"tasklet/platform_linux/cni"
	"tasklet/platform_linux/console"
	"tasklet/platform_linux/containers"
	"tasklet/platform_linux/driver"
	"tasklet/platform_linux/files"
	"tasklet/platform_linux/oci"
	"tasklet/platform_linux/overlay"
	"tasklet/platform_linux/proc"
	"tasklet/platform_linux/systemd"
	"tasklet/platform_linux/xattr"
	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/runtime/keeper"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/record"
)

// DriverName selects a driver.
type DriverName string

// The drivers.
const (
	Auto     DriverName = "auto"
	Systemd  DriverName = "systemd"
	Cgroupfs DriverName = "cgroupfs"
	None     DriverName = "none"
)

const defaultRoot = "/tasklet"

// Config says which instance of tasklet to open. Its paths are absolute.
type Config struct {
	Driver DriverName
	// CgroupRoot is empty for the driver's default.
	CgroupRoot    string
	RunDir        string
	DataDir       string
	KeeperProgram string

	// OCIRuntime is empty for whichever works. Handlers has others by name.
	OCIRuntime        string
	Handlers          map[string]string
	Network           cni.Network
	RegistryConfigDir string
	PullStallTimeout  time.Duration
}

// Open locks the instance, making it if need be, and connects to its keeper.
func Open(ctx context.Context, config Config) (*Backend, error) {
	b := &Backend{}
	b.handles.byUnit, b.handles.consoles = map[runtime.ID]proc.Handle{}, map[runtime.ID]console.Files{}
	go proc.GrowDescriptorTable()
	if err := b.open(ctx, config); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Backend) open(ctx context.Context, config Config) (err error) {
	if config.Driver == Auto {
		config.Driver = choose(config.CgroupRoot)
	}
	switch config.Driver {
	case None:
		b.driver = driver.None{}
	case Systemd:
		err = b.openSystemd(config)
	case Cgroupfs:
		err = b.openCgroupfs(config)
	default:
		err = fmt.Errorf("unknown driver %q", config.Driver)
	}
	if err != nil {
		return err
	}
	for _, dir := range []string{config.RunDir, config.DataDir} {
		if err := os.MkdirAll(dir, 0o711); err != nil {
			return fmt.Errorf("%w; choose other folders with --run-dir and --data-dir", err)
		}
	}
	if err := b.lock(config.RunDir, "--run-dir"); err != nil {
		return err
	}
	if b.info, err = hostInfo(config); err != nil {
		return err
	}
	b.workshop = b.newWorkshop(config)
	b.workshop.Images = images.Open(images.Config{
		Dir: filepath.Join(config.DataDir, "images"), Layers: overlay.Layers{}, Disk: files.Disk,
		RegistryConfigDir: config.RegistryConfigDir, StallTimeout: config.PullStallTimeout,
	})
	return b.openKeeper(ctx, config)
}

// choose picks systemd where that is in charge of pure cgroup v2, unless the
// root is a plain path.
func choose(root string) DriverName {
	if util.IsRunningSystemd() && cgroup.Top().Unified && (root == "" || strings.HasSuffix(root, ".slice")) {
		return Systemd
	}
	return Cgroupfs
}

func (b *Backend) openSystemd(config Config) error {
	if !util.IsRunningSystemd() {
		return errors.New("systemd is not running on this host; use --cgroup-driver cgroupfs")
	}
	stem, err := systemd.Stem(cmp.Or(config.CgroupRoot, defaultRoot))
	if err != nil {
		return err
	}
	d, err := systemd.New(stem)
	if err != nil {
		return noCgroups(err)
	}
	// A purge stops the slice. One that is ours already is not given up for a stray unit.
	if home, _ := cgroup.Resolve("/" + stem); !cgroup.Exists(home.Home, recordsDir) && d.Foreign() {
		return fmt.Errorf("%s.slice has units that are not tasklet's; give --cgroup-root a slice of its own", stem)
	}
	// The records are outside the slice, or stopping it would remove them. They
	// are where cgroupfs has them, so that a change of driver is noticed.
	if _, err := b.claim("/"+stem, config); err != nil {
		return err
	}
	b.driver, b.cgroups = d, new(d.Root())
	return nil
}

func (b *Backend) openCgroupfs(config Config) error {
	root, err := b.claim(cmp.Or(config.CgroupRoot, defaultRoot), config)
	if err != nil {
		return err
	}
	d, err := cgroupfs.New(root)
	if err != nil {
		return noCgroups(err)
	}
	b.driver, b.cgroups = d, &root.Group
	return nil
}

// instance keeps apart the things of cgroup roots that share a folder.
func (b *Backend) instance() string { return string(runtime.HashID(runtime.KindNode, b.home)[:8]) }

func (b *Backend) newWorkshop(config Config) *containers.Workshop {
	return &containers.Workshop{
		RunDir: filepath.Join(config.RunDir, b.instance()), DataDir: filepath.Join(config.DataDir, b.instance()),
		InitProgram: config.KeeperProgram, Network: config.Network,
		Runtimes: oci.Runtimes{Default: config.OCIRuntime, Named: config.Handlers, Systemd: config.Driver == Systemd},
	}
}

func (b *Backend) openKeeper(ctx context.Context, config Config) error {
	site := b.newKeeperSite(config)
	if len(site.boot.Socket) >= len(unix.RawSockaddrUnix{}.Path) {
		return fmt.Errorf("the path %s is too long for a socket; choose a shorter --run-dir", site.boot.Socket)
	}
	var records record.Store = xattr.Store{Dir: site.boot.RecordDir}
	if b.home == "" {
		b.mirror = record.NewMemory(nil)
		connect := func(ctx context.Context) (*keeper.Client, error) { return b.Keeper.Client(ctx) }
		records = keeper.RemoteStore{Connect: connect, Mirror: b.mirror}
	}
	b.consoles = console.Client{KeeperSocket: site.boot.Socket}
	b.Core = lifecycle.New(host{b}, records, site)
	return b.Keeper.Open(ctx)
}

func hostInfo(config Config) (runtime.Info, error) {
	var system unix.Sysinfo_t
	var disk unix.Statfs_t
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	err = errors.Join(err, unix.Sysinfo(&system), unix.Statfs(config.DataDir, &disk))
	return runtime.Info{
		OS:             "linux",
		Driver:         string(config.Driver),
		BootID:         strings.TrimSpace(string(bootID)),
		EnforcesLimits: config.Driver != None,
		SandboxPath:    oci.SandboxPath,
		CPUs:           goruntime.NumCPU(),
		MemoryBytes:    system.Totalram * uint64(system.Unit),
		DiskBytes:      disk.Blocks * uint64(disk.Bsize),
	}, err
}
