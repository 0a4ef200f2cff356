// Package collector removes what ended tasks have left on disk: all of it by age, and
// what is large when the disk is short. It keeps no list: a file's time says when it was last in use.
//
// It runs in taskletd, where package datadisk decides when, and touches only the folder of sandboxes.
package collector

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/logs"
)

// Policy says how long things are kept.
type Policy struct {
	// Delay is how long things are kept while there is room. Zero means for ever.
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

// Shortage is how much of r must be freed to have the headroom. With none at all,
// it is still what keeps tasks clear of the disk's floor. The reserve, which holds that much, counts as free.
func (p Policy) Shortage(space disk.Space, r disk.Resource, reserved int64) int64 {
	margins := space.Margins(r)
	wanted := max(int64(p.Headroom*float64(r.Of(space.Total))), 2*margins.Floor+margins.Reserve)
	return max(wanted-r.Of(space.Free)-reserved, 0)
}

// Helps reports whether freeing that much is worth what is lost by it: it must end the
// shortage, or double the room. Otherwise it is other files that fill the disk.
func Helps(freed, shortage int64, space disk.Space, r disk.Resource) bool {
	return freed >= space.Margins(r).Small && freed >= min(shortage, r.Of(space.Free))
}

// Touch notes that a sandbox is in use now. Its parent is ours, so it is no link.
func Touch(sandbox string) {
	now := time.Now()
	_ = os.Chtimes(sandbox, now, now)
}

// touchInterval is how far a live sandbox's time may fall behind. It counts only after a reboot.
const touchInterval = 10 * time.Minute

// Sandboxes is the folder of all sandboxes, and of groups' volumes.
type Sandboxes struct {
	Dir   string
	Disk  disk.Disk
	InUse func(runtime.ID) bool
}

// each calls fn for the entries that are named after a unit, with what follows the unit in the name.
func (s Sandboxes) each(ctx context.Context, fn func(sandbox, suffix string)) error {
	folder, err := os.Open(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.Close()
	return disk.EachName(ctx, folder, func(name string) error {
		suffix := filepath.Ext(name)
		if unit := strings.TrimSuffix(name, suffix); runtime.ID(unit).Valid() {
			fn(filepath.Join(s.Dir, unit), suffix)
		}
		return nil
	})
}

// idleBefore gives a sandbox's time, if it is not in use and was last before cutoff.
func (s Sandboxes) idleBefore(sandbox string, cutoff time.Time) (lastUse time.Time, idle bool) {
	// The agent renews a sandbox's time before it stops using it. So we ask first and read
	// the time afterwards: in the other order we could see the old time and then no user.
	used := s.InUse(runtime.ID(filepath.Base(sandbox)))
	info, err := os.Lstat(sandbox)
	if err != nil || !info.IsDir() {
		return lastUse, false
	}
	lastUse = info.ModTime()
	if lastUse.After(time.Now()) || used && time.Since(lastUse) > touchInterval {
		// A time in the future is the task's doing, and would keep the sandbox for good.
		Touch(sandbox)
		return lastUse, false
	}
	return lastUse, !used && lastUse.Before(cutoff)
}

// Expire removes the sandboxes that were last in use before cutoff.
func (s Sandboxes) Expire(ctx context.Context, cutoff time.Time) (removed int, err error) {
	err = s.each(ctx, func(sandbox, suffix string) {
		switch suffix {
		case "":
			if _, idle := s.idleBefore(sandbox, cutoff); idle && s.remove(sandbox) {
				_ = os.Remove(sandbox + lossSuffix)
				removed++
			}
		case logs.MarksSuffix:
			if isGone(sandbox) {
				_ = os.Remove(sandbox + suffix)
			}
		case runtime.ImageVolumesSuffix, logs.FolderSuffix:
			// A launch makes images' volumes before the sandbox, and may have failed in between.
			if !s.InUse(runtime.ID(filepath.Base(sandbox))) && isGone(sandbox) {
				_ = s.Disk.RemoveTree(sandbox + suffix)
			}
		case lossSuffix:
			if info, err := os.Lstat(sandbox + suffix); err == nil && info.ModTime().Before(cutoff) && isGone(sandbox) {
				_ = os.Remove(sandbox + suffix)
			}
		}
	})
	return removed, err
}

func (s Sandboxes) remove(sandbox string) (removed bool) {
	if err := errors.Join(s.Disk.RemoveTree(sandbox+runtime.ImageVolumesSuffix), s.Disk.RemoveTree(sandbox), s.Disk.RemoveTree(logs.Folder(sandbox))); err != nil {
		slog.Warn("cannot remove an old sandbox", "error", err)
		return false
	}
	_ = os.Remove(sandbox + logs.MarksSuffix)
	return true
}

func isGone(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
