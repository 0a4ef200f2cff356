//go:build windows

package backend

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Microsoft/go-winio"
	"github.com/moby/sys/atomicwriter"
	"golang.org/x/sys/windows"

	"tasklet/platform_windows/job"
	"tasklet/platform_windows/object"
	"tasklet/platform_windows/watcher"
)

// site implements keeper.Site.
type site struct {
	instance object.Instance
	// program is a copy of the installed one, named by its content. Windows locks
	// a program that runs, and the installed one must stay free to be replaced.
	program string
	log     string
	// children counts the keepers of ours that have not exited.
	children atomic.Int32
}

func newSite(instance object.Instance, config Config) (*site, error) {
	content, err := os.ReadFile(config.KeeperProgram)
	if err != nil {
		return nil, fmt.Errorf("%w; install tasklet-keeper.exe beside taskletd.exe", err)
	}
	sum, dir := sha256.Sum256(content), filepath.Join(config.RunDir, "bin")
	s := &site{instance: instance, program: filepath.Join(dir, fmt.Sprintf("tasklet-keeper-%x.exe", sum[:6])), log: filepath.Join(config.RunDir, "keeper.log")}
	if err := object.MkdirAll(dir); err != nil {
		return nil, err
	}
	copies, _ := os.ReadDir(dir)
	for _, entry := range copies {
		if entry.Name() != filepath.Base(s.program) {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // unless it still runs
		}
	}
	if copied, err := os.ReadFile(s.program); err == nil && sha256.Sum256(copied) == sum {
		return s, nil
	}
	return s, atomicwriter.WriteFile(s.program, content, 0o700)
}

func (s *site) Program() string { return s.program }
func (s *site) Log() string     { return s.log }
func (*site) Wake(*os.Process)  {}

func (s *site) TryProgram(ctx context.Context) error {
	return job.RunHelper(ctx, s.program, "--version")
}

func (s *site) Dial(ctx context.Context) (io.ReadWriteCloser, int, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := winio.DialPipeContext(ctx, watcher.Pipe(s.instance))
	if err != nil {
		return nil, 0, err
	}
	var pid uint32
	if err := windows.GetNamedPipeServerProcessId(windows.Handle(conn.(interface{ Fd() uintptr }).Fd()), &pid); err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	return conn, int(pid), nil
}

func (s *site) Vacant() (bool, error) {
	if s.children.Load() > 0 {
		return false, nil
	}
	lock, err := s.instance.Lock(watcher.Role)
	if lock == 0 {
		return false, err
	}
	return true, windows.Close(lock)
}

func (s *site) Current(pid int) bool {
	keeper, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(pid))
	if err != nil {
		return true
	}
	defer windows.Close(keeper)
	path := make([]uint16, windows.MAX_LONG_PATH)
	size := uint32(len(path))
	return windows.QueryFullProcessImageName(keeper, 0, &path[0], &size) != nil ||
		strings.EqualFold(filepath.Base(windows.UTF16ToString(path)), filepath.Base(s.program))
}

// Start keeps the keeper out of the daemon's console and job: the end of either would be its end too.
func (s *site) Start(context.Context) error {
	log, _ := watcher.OpenOutput(s.log) // a full disk must not stop recovery
	defer log.Close()
	keeper, err := job.Helper{Argv: []string{s.program, watcher.Role, string(s.instance)}, Stderr: log}.Start()
	if err != nil {
		return err
	}
	s.children.Add(1)
	go func() {
		defer s.children.Add(-1)
		defer keeper.Close()
		keeper.Wait(context.Background())
	}()
	return nil
}
