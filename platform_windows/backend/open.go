//go:build windows

package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"time"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"

	"tasklet/platform_windows/files"
	"tasklet/platform_windows/hcs"
	"tasklet/platform_windows/job"
	"tasklet/platform_windows/object"
	"tasklet/platform_windows/section"
	"tasklet/runtime"
	"tasklet/runtime/images"
	"tasklet/runtime/lifecycle"
	"tasklet/runtime/record"
)

// lockPatience lets a daemon that has just been killed finish dying.
const lockPatience = 2 * time.Second

// Config says which instance of tasklet to open. Its paths are absolute.
type Config struct {
	// Instance is any text, and empty for the default one.
	Instance        string
	RunDir, DataDir string
	KeeperProgram   string

	RegistryConfigDir string
	PullStallTimeout  time.Duration
	// HCS is nil for the host's own. Supervisor must call hcs.Supervise with the
	// same one, and is empty for the keeper's program.
	HCS        hcs.Service
	Supervisor string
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
		} else if b.lock == 0 && time.Since(began) > lockPatience {
			return errors.New("another taskletd is running; stop it, or give this one its own --cgroup-root, folders and --socket")
		}
	}
	if err := cmp.Or(object.MkdirAll(config.RunDir), object.MkdirAll(config.DataDir)); err != nil {
		return fmt.Errorf("%w; choose other folders with --run-dir and --data-dir", err)
	}
	if b.info, err = hostInfo(config.DataDir); err != nil {
		return err
	}
	b.dataDir = config.DataDir
	b.workshop = hcs.Workshop{Service: cmp.Or[hcs.Service](config.HCS, hcs.Host{}), Owner: string(b.instance), Dir: filepath.Join(config.DataDir, string(b.instance))}
	b.workshop.Images = images.Open(images.Config{
		Dir: filepath.Join(config.DataDir, "images"), Layers: hcs.Layers{Service: b.workshop.Service, ContainersDir: b.workshop.Dir},
		Disk: files.Disk, RegistryConfigDir: config.RegistryConfigDir, StallTimeout: config.PullStallTimeout,
	})
	site, err := newSite(b.instance, config)
	if err != nil {
		return err
	}
	b.helper, b.supervisor = site.program, cmp.Or(config.Supervisor, site.program)

	// The keeper may be about to make way for a new one, and then only we hold what has ended.
	ids, err := b.store.IDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if rec, err := (record.Book{Store: b.store}).Skim(id); err == nil && rec.Phase() == runtime.Running {
			b.alive(rec)
		}
	}
	b.Core = lifecycle.New(host{b}, b.heldRecords(), site)
	return b.Keeper.Open(ctx)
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
		OS: "windows", Driver: "jobs", BootID: bootID(), EnforcesLimits: job.Enforced(), SandboxPath: hcs.SandboxPath,
		CPUs: goruntime.NumCPU(), MemoryBytes: memory.total,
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
