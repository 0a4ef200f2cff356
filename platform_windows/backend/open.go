//go:build windows

package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"

	"tasklet/platform_windows/backend/containers"
	"tasklet/platform_windows/backend/internal/cnihost"
	"tasklet/platform_windows/kernel/files"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/section"
	"tasklet/platform_windows/protocol/shimapi"
	"tasklet/runtime"
	"tasklet/runtime/cni"
	"tasklet/runtime/images"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/record"
)

// lockTimeout lets a daemon that has just been killed finish dying.
const lockTimeout = 2 * time.Second

// Config says which instance of tasklet to open. Its paths are absolute.
type Config struct {
	// Instance is any text, and empty for the default one.
	Instance        string
	RunDir, DataDir string
	KeeperProgram   string

	RegistryConfigDir string
	DockerConfigDir   string
	PullStallTimeout  time.Duration
	// Shim and PauseImage are empty for the defaults.
	Shim, PauseImage string
	Network          cni.Network
	// HCS is nil for the host's own.
	HCS containers.Service
}

// Open locks the instance, and connects to its keeper.
func Open(ctx context.Context, config Config) (*Backend, error) {
	b := &Backend{instance: object.InstanceOf(config.Instance), held: map[runtime.ID]*held{}}
	b.store = section.NewStore(b.instance)
	if err := b.open(ctx, config); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Backend) open(ctx context.Context, config Config) (err error) {
	for began := time.Now(); b.lock == 0; time.Sleep(5 * time.Millisecond) {
		if b.lock, err = b.instance.Lock("daemon"); err != nil {
			return err
		} else if b.lock == 0 && time.Since(began) > lockTimeout {
			return errors.New("another taskletd is running; stop it, or give this one its own --cgroup-root, directories and --socket")
		}
	}
	for _, dir := range []string{config.RunDir, config.DataDir} {
		if err := object.MkdirAll(dir); err != nil {
			return fmt.Errorf("%w; choose other directories with --run-dir and --data-dir", err)
		}
	}
	if b.info, err = hostInfo(config.DataDir); err != nil {
		return err
	}
	b.dataDir = config.DataDir
	config.Network.Host = cnihost.Host{}
	config.Network.Collector = &cni.Collector{}
	installDir := filepath.Dir(config.KeeperProgram)
	b.containers = containers.Manager{
		Service: cmp.Or[containers.Service](config.HCS, containers.Host{}), Instance: b.instance, Dir: filepath.Join(config.DataDir, string(b.instance)),
		Network: config.Network, Shims: shimPlaces(config.Shim, installDir), PauseImage: cmp.Or(config.PauseImage, containers.DefaultPauseImage),
	}
	b.containers.Images = images.Open(images.Config{
		Dir: filepath.Join(config.DataDir, "images"), Layers: containers.Layers{Service: b.containers.Service, ContainersDir: b.containers.Dir},
		Disk: files.Disk, RegistryConfigDir: config.RegistryConfigDir, DockerConfigDir: config.DockerConfigDir, StallTimeout: config.PullStallTimeout,
	})
	control, err := newKeeperControl(b.instance, config)
	if err != nil {
		return err
	}
	b.helper = control.program
	b.supervisor, b.noSupervisor = copyProgram(filepath.Join(installDir, "tasklet-hcs.exe"), "tasklet-hcs", config.RunDir)

	// The keeper may be about to make way for a new one, and then only we hold what has ended.
	ids, err := b.store.IDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if rec, err := (record.Table{Store: b.store}).ReadState(id); err == nil && rec.Phase() == runtime.Running {
			b.alive(rec)
		}
	}
	b.Core = lifecycle.New(host{b}, b.heldRecords(), control)
	return b.Keeper.Open(ctx)
}

func shimPlaces(given, installDir string) []string {
	if given != "" {
		return []string{given}
	}
	return []string{filepath.Join(installDir, shimapi.ProgramName), shimapi.ProgramName, filepath.Join(os.Getenv("ProgramFiles"), "containerd", shimapi.ProgramName)}
}

var memoryStatus = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

func hostInfo(dataDir string) (runtime.Info, error) {
	var memory struct {
		length, _ uint32
		total     uint64
		_         [6]uint64
	}
	memory.length = uint32(unsafe.Sizeof(memory))
	if ok, _, err := memoryStatus.Call(uintptr(unsafe.Pointer(&memory))); ok == 0 {
		return runtime.Info{}, err
	}
	info := runtime.Info{
		OS: "windows", Driver: "jobs", BootID: bootID(), EnforcesLimits: job.Enforced(), SandboxPath: containers.SandboxPath,
		CPUs: job.CPUs(), MemoryBytes: memory.total,
	}
	return info, windows.GetDiskFreeSpaceEx(windows.StringToUTF16Ptr(dataDir), nil, &info.DiskBytes, nil)
}

// bootID is kept in a volatile key, which a reboot removes. Windows has no ID of
// its own for a boot, and the time of one shifts with the clock.
func bootID() string {
	const volatile = 1
	var key windows.Handle
	path := windows.StringToUTF16Ptr(`SOFTWARE\tasklet-boot`)
	if status, _, _ := createKey.Call(uintptr(registry.LOCAL_MACHINE), uintptr(unsafe.Pointer(path)), 0, 0, volatile, registry.QUERY_VALUE|registry.SET_VALUE, 0, uintptr(unsafe.Pointer(&key)), 0); status != 0 {
		return "unknown-" + strconv.Itoa(int(status))
	}
	boot := registry.Key(key)
	defer boot.Close()
	id, _, err := boot.GetStringValue("id")
	if err != nil {
		id = uuid.NewString()
		_ = boot.SetStringValue("id", id)
	}
	return id
}

var createKey = windows.NewLazySystemDLL("advapi32.dll").NewProc("RegCreateKeyExW")
