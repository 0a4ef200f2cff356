//go:build linux

package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Shim is a real tasklet-mesos on loopback.
type Shim struct {
	// Address is new after each Start.
	Address string
	Flags   []string

	tb      testing.TB
	log     string
	process *exec.Cmd
}

var servingAt = regexp.MustCompile(`msg=serving address=(\S+) `)

// NewShim prepares one, which is killed when the test ends.
func NewShim(tb testing.TB, flags ...string) *Shim {
	s := &Shim{Flags: flags, tb: tb, log: filepath.Join(tb.TempDir(), "shim.log")}
	tb.Cleanup(func() {
		crashed := s.process != nil && !Alive(s.process.Process.Pid)
		if s.Kill(); tb.Failed() || crashed {
			log := s.Log()
			tb.Logf("the shim's log:\n%s", log[max(len(log)-20_000, 0):])
		}
		require.False(tb, crashed, "the shim exited by itself")
	})
	return s
}

// Start waits until it serves.
func (s *Shim) Start() *Shim {
	s.tb.Helper()
	log, err := os.OpenFile(s.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(s.tb, err)
	defer log.Close()
	earlier := len(s.Log())
	s.process = exec.Command(filepath.Join(Bin, "tasklet-mesos"), append([]string{"--listen", "127.0.0.1:0"}, s.Flags...)...)
	s.process.Stderr = log
	require.NoError(s.tb, s.process.Start())
	Eventually(s.tb, "the shim serves", func() bool {
		require.True(s.tb, Alive(s.process.Process.Pid), "the shim did not start")
		match := servingAt.FindStringSubmatch(s.Log()[earlier:])
		if match != nil {
			s.Address = match[1]
		}
		return match != nil
	})
	return s
}

// Kill sends SIGKILL.
func (s *Shim) Kill() { _ = s.signal(syscall.SIGKILL) }

// Stop sends SIGTERM, and expects a clean exit.
func (s *Shim) Stop() { require.NoError(s.tb, s.signal(syscall.SIGTERM)) }

func (s *Shim) signal(signal os.Signal) error {
	process := s.process
	if s.process = nil; process == nil {
		return nil
	}
	_ = process.Process.Signal(signal)
	return process.Wait()
}

// Log is what all its processes have logged.
func (s *Shim) Log() string {
	text, _ := os.ReadFile(s.log)
	return string(text)
}

// PID is the running shim's.
func (s *Shim) PID() int { return s.process.Process.Pid }
