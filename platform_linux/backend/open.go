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

	"tasklet/platform_linux/backend/internal/cgroupfs"
	"tasklet/platform_linux/backend/internal/cnihost"
	"tasklet/platform_linux/backend/internal/containers"
	"tasklet/platform_linux/backend/internal/driver"
	"tasklet/platform_linux/backend/internal/dynamicuser"
	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/platform_linux/backend/internal/quota"
	"tasklet/platform_linux/backend/internal/systemd"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/files"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/kernel/xattr"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/cni"
	"tasklet/runtime/images"
	"tasklet/runtime/keeperapi"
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

// NewNetwork takes the places of the CNI configuration and plugins.
func NewNetwork(confDir string, binDirs []string) cni.Network {
	return cni.Network{ConfDir: confDir, BinDirs: binDirs, Host: cnihost.Host{}, Collector: &cni.Collector{}}
}

// Config says which instance of tasklet to open. Its paths are absolute.
type Config struct {
	Driver DriverName
	// CgroupRoot is empty for the driver's default.
	CgroupRoot    string
	RunDir        string
	DataDir       string
	KeeperProgram string
	// DynamicUsers counts only for a daemon that is root.
	DynamicUsers runtime.UserRange
	ProcessLimit ProcessLimit

	// OCIRuntime is empty for whichever works. Handlers has others by name.
	OCIRuntime string
	Handlers   map[string]string
	Network    cni.Network
	// CDIDirs have the files that describe devices. A later folder overrides an earlier one.
	CDIDirs           []string
	RegistryConfigDir string
	DockerConfigDir   string
	PullStallTimeout  time.Duration
}

// Open locks the instance, making it if need be, and connects to its keeper.
func Open(ctx context.Context, config Config) (*Backend, error) {
	b := &Backend{processLimit: config.ProcessLimit, execs: execCounts{byUnit: map[runtime.ID]int{}}}
	b.handles.byUnit = map[runtime.ID]proc.Handle{}
	b.handles.launchers = map[runtime.ID]proc.Handle{}
	b.handles.consoles = map[runtime.ID]consoleapi.Files{}
	go proc.GrowDescriptorTable()
	if err := b.open(ctx, config); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Backend) open(ctx context.Context, config Config) (err error) {
	if config.DynamicUsers.First != 0 && os.Geteuid() == 0 {
		if b.dynamicUsers, err = dynamicuser.New(config.DynamicUsers); err != nil {
			return err
		}
	}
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
			return fmt.Errorf("%w; choose other directories with --run-dir and --data-dir", err)
		}
	}
	if err := b.lock(config.RunDir, "--run-dir"); err != nil {
		return err
	}
	if b.info, err = hostInfo(config); err != nil {
		return err
	}
	b.dataDir = config.DataDir
	b.quotas = quota.Find(config.DataDir)
	b.containers = b.newContainerManager(config)
	b.containers.Images = images.Open(images.Config{
		Dir: filepath.Join(config.DataDir, "images"), Layers: overlay.Layers{}, Disk: files.Disk,
		RegistryConfigDir: config.RegistryConfigDir, DockerConfigDir: config.DockerConfigDir, StallTimeout: config.PullStallTimeout,
	})
	b.sessions = b.openSessionFolders()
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
	b.driver = d
	b.cgroups = new(d.Root())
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
	b.driver = d
	b.cgroups = &root.Group
	return nil
}

// instance keeps apart the things of cgroup roots that share a folder.
func (b *Backend) instance() string { return string(runtime.HashID(runtime.KindNode, b.home)[:8]) }

func (b *Backend) newContainerManager(config Config) *containers.Manager {
	return &containers.Manager{
		RunDir: filepath.Join(config.RunDir, b.instance()), DataDir: filepath.Join(config.DataDir, b.instance()),
		KeeperProgram: config.KeeperProgram, Network: config.Network, CDIDirs: config.CDIDirs,
		Runtimes: oci.Runtimes{Default: config.OCIRuntime, Named: config.Handlers, Systemd: config.Driver == Systemd},
	}
}

func (b *Backend) openKeeper(ctx context.Context, config Config) error {
	control := b.newKeeperControl(config)
	if len(control.boot.Socket) >= len(unix.RawSockaddrUnix{}.Path) {
		return fmt.Errorf("the path %s is too long for a socket; choose a shorter --run-dir", control.boot.Socket)
	}
	var records record.Store = xattr.Store{Dir: control.boot.RecordDir}
	if b.home == "" {
		b.mirror = record.NewMemory(nil)
		connect := func(ctx context.Context) (*keeperapi.Client, error) { return b.Keeper.Client(ctx) }
		records = keeperapi.RemoteStore{Connect: connect, Mirror: b.mirror}
	}
	b.table = record.Table{Store: records}
	b.consoles = consoleapi.Client{KeeperSocket: control.boot.Socket}
	b.Core = lifecycle.New(host{b}, records, control)
	if err := b.Keeper.Open(ctx); err != nil {
		return err
	}
	b.raiseOpenFiles(ctx)
	return nil
}

func hasSELinux() bool {
	_, err := os.Stat("/sys/fs/selinux/enforce")
	return err == nil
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
		SELinux:        hasSELinux(),
		CPUs:           goruntime.NumCPU(),
		MemoryBytes:    system.Totalram * uint64(system.Unit),
		DiskBytes:      disk.Blocks * uint64(disk.Bsize),
	}, err
}
