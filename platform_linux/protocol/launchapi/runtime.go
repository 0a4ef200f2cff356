//go:build linux

package launchapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// The files that an OCI runtime is told to write, in a container's bundle.
const (
	PIDFile    = "pid"
	RuntimeLog = "runtime.log"
)

// ReadPID reads a PIDFile.
func ReadPID(path string) (int, error) {
	text, err := proc.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(bytes.TrimSpace(text)))
}

// MayHaveRun is for an OCI runtime that did not say how far it came. Each makes the
// container's state before its process, so without that nothing has run.
func MayHaveRun(id runtime.ID, c record.Container) bool {
	states, err := os.ReadDir(stateRoot(c))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return slices.ContainsFunc(states, func(state os.DirEntry) bool { return strings.HasPrefix(state.Name(), string(id)) })
}

// stateRoot is the folder in which a container's OCI runtime keeps the state of all its containers.
func stateRoot(c record.Container) string { return c.Runtime[slices.Index(c.Runtime, "--root")+1] }

// DropSeccompCache is for an OCI runtime that has failed. It does nothing for any but crun.
//
// crun keeps each seccomp filter that it has compiled. On a full disk it can write a part of one
// without noticing, and keep that. The kernel refuses such a filter, so every later container
// with that profile would fail until a reboot. On that disk the log may not say so, and therefore
// any failure empties the cache. The folder stays, since another crun may be adding to it.
func DropSeccompCache(c record.Container) {
	cache := filepath.Join(stateRoot(c), ".cache", "seccomp")
	filters, _ := os.ReadDir(cache)
	for _, filter := range filters {
		_ = os.Remove(filepath.Join(cache, filter.Name()))
	}
}

// FailedOnFullDisk reports whether an OCI runtime has failed for want of room in the run folder. The container
// may then have run, since crun writes its state when the process has begun, and kills that if it cannot.
func FailedOnFullDisk(c record.Container, failure error) bool {
	if filepath.Base(c.Runtime[0]) == "runc" {
		return false // It writes its state first.
	}
	// The log is on the same file system, and may not have taken the reason.
	var disk unix.Statfs_t
	isFull := unix.Statfs(c.Bundle, &disk) == nil && disk.Bavail == 0
	return strings.Contains(failure.Error(), "status file") || isFull && strings.Contains(failure.Error(), noReason)
}

const noReason = "it logged no reason; check that it runs, with --version"

// RuntimeError is the last error in the JSON log of an OCI runtime that failed.
func RuntimeError(program, log string) error {
	message := noReason
	for line := range bytes.Lines(endOf(log)) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && (entry.Level == "error" || entry.Level == "fatal") {
			message = entry.Msg
		}
	}
	return fmt.Errorf("%s failed: %s", filepath.Base(program), message)
}

// endOf reads the end of a log, however long that is. It is empty if it cannot be read.
func endOf(log string) []byte {
	const most = 64 << 10
	file, err := os.Open(log)
	if err != nil {
		return nil
	}
	defer file.Close()
	_, _ = file.Seek(-most, io.SeekEnd) // This fails in a shorter file, which is then read whole.
	text, _ := io.ReadAll(io.LimitReader(file, most))
	return text
}
