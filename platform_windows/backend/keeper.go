//go:build windows

package backend

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Microsoft/go-winio"
	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/files"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/protocol/bootstrap"
)

// keeperControl implements keeperlink.Control.
type keeperControl struct {
	instance object.Instance
	program  string
	log      string
	// children counts the keepers of ours that have not exited.
	children atomic.Int32
}

func newKeeperControl(instance object.Instance, config Config) (*keeperControl, error) {
	program, err := copyProgram(config.KeeperProgram, "tasklet-keeper", config.RunDir)
	return &keeperControl{instance: instance, program: program, log: filepath.Join(config.RunDir, "keeper.log")}, err
}

func (c *keeperControl) Program() string { return c.program }
func (c *keeperControl) Log() string     { return c.log }
func (*keeperControl) Wake(*os.Process)  {}

func (c *keeperControl) TryProgram(ctx context.Context) error {
	return job.RunHelper(ctx, c.program, "--version")
}

func (c *keeperControl) Dial(ctx context.Context) (io.ReadWriteCloser, int, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := winio.DialPipeContext(ctx, bootstrap.Pipe(c.instance))
	if err != nil {
		return nil, 0, err
	}
	var pid uint32
	if err := windows.GetNamedPipeServerProcessId(windows.Handle(conn.(interface{ Fd() uintptr }).Fd()), &pid); err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	return conn, int(pid), nil
}

func (c *keeperControl) Absent() (bool, error) {
	if c.children.Load() > 0 {
		return false, nil
	}
	lock, err := c.instance.Lock(bootstrap.Role)
	if lock == 0 {
		return false, err
	}
	return true, windows.Close(lock)
}

func (c *keeperControl) Current(pid int) bool {
	keeper, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(pid))
	if err != nil {
		return true
	}
	defer windows.Close(keeper)
	path := make([]uint16, windows.MAX_LONG_PATH)
	size := uint32(len(path))
	return windows.QueryFullProcessImageName(keeper, 0, &path[0], &size) != nil ||
		strings.EqualFold(filepath.Base(windows.UTF16ToString(path)), filepath.Base(c.program))
}

// Start keeps the keeper out of the daemon's console and job: the end of either would be its end too.
func (c *keeperControl) Start(context.Context) error {
	log, _ := files.OpenOutput(c.log) // a full disk must not stop recovery
	defer log.Close()
	keeper, err := job.Helper{Argv: []string{c.program, bootstrap.Role, string(c.instance)}, Stderr: log}.Start()
	if err != nil {
		return err
	}
	c.children.Add(1)
	go func() {
		defer c.children.Add(-1)
		defer keeper.Close()
		keeper.Wait(context.Background())
	}()
	return nil
}
