// Package collector removes what ended tasks have left on disk, by age and by
// how full the disk is. It keeps no list: a file's time says when it was last in use.
package collector

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/logs"
)

// Policy is Mesos's rule.
type Policy struct {
	// Delay is how long things are kept on an empty disk. Zero means for ever.
	Delay time.Duration
	// Headroom is the part of the disk that is to stay free.
	Headroom float64
}

// However full the disk is, a client has this long to read what a task left, and
// to use an image that it pulled. Results are too small to be worth more haste.
const (
	SandboxFloor = time.Minute
	ImageFloor   = 5 * time.Minute
	HistoryFloor = time.Hour
)

// Age is how long a thing with that floor is kept on a disk that full.
func (p Policy) Age(fullness float64, floor time.Duration) time.Duration {
	return max(time.Duration(float64(p.Delay)*(1-p.Headroom-fullness)), min(floor, p.Delay))
}

// Touch notes that a sandbox is in use now. Its parent is ours, so it is no link.
func Touch(sandbox string) {
	now := time.Now()
	_ = os.Chtimes(sandbox, now, now)
}

// touchInterval is how far a live sandbox's time may fall behind. It counts only after a reboot.
const touchInterval = 10 * time.Minute

// Sandboxes removes those in dir that were last in use before cutoff.
func Sandboxes(ctx context.Context, dir string, cutoff time.Time, inUse func(runtime.ID) bool, remove func(string) error) (removed int, err error) {
	folder, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer folder.Close()
	const batch = 1024
	for ctx.Err() == nil {
		names, err := folder.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return removed, err
		}
		for _, name := range names {
			id := runtime.ID(strings.TrimSuffix(name, logs.MarksSuffix))
			if id.Valid() && collect(filepath.Join(dir, name), cutoff, func() bool { return inUse(id) }, remove) {
				removed++
			}
		}
	}
	return removed, ctx.Err()
}

func collect(path string, cutoff time.Time, inUse func() bool, remove func(string) error) (removed bool) {
	if sandbox, isMarks := strings.CutSuffix(path, logs.MarksSuffix); isMarks {
		if _, err := os.Lstat(sandbox); errors.Is(err, fs.ErrNotExist) {
			_ = os.Remove(path)
		}
		return false
	}
	// In this order, since a task's sandbox is touched before it is let go.
	used := inUse()
	info, err := os.Lstat(path)
	switch {
	case err != nil || !info.IsDir():
		return false
	case info.ModTime().After(time.Now()), used && time.Since(info.ModTime()) > touchInterval: // a task can set any time
		Touch(path)
		return false
	case used || !info.ModTime().Before(cutoff):
		return false
	}
	if err := remove(path); err != nil {
		slog.Warn("cannot remove an old sandbox", "error", err)
		return false
	}
	_ = os.Remove(path + logs.MarksSuffix)
	return true
}
