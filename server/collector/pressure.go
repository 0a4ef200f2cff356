package collector

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/logs"
)

// lossSuffix follows a sandbox's path in the name of an empty file, which says
// that output was removed from it for want of room.
const lossSuffix = ".trimmed"

// LostOutput reports whether any of a sandbox's output was removed for want of room.
func LostOutput(sandbox string) bool { return !isGone(sandbox + lossSuffix) }

// losingOutput notes the loss before it happens, so that no reader misses it. If
// there is no inode for that, there will be one afterwards.
func losingOutput(sandbox string, remove func()) {
	note := func() error { return os.WriteFile(sandbox+lossSuffix, nil, 0o600) }
	err := note()
	remove()
	if err != nil {
		_ = note()
	}
}

// keptOutputBytes is how much of the beginning of a large stream stays.
const keptOutputBytes = 64 << 10

var streams = []string{runtime.Stdout, runtime.Stderr}

// Sandbox is the measure of one that is no longer written to.
type Sandbox struct {
	Path    string
	LastUse time.Time
	// Parts can each be removed without the others.
	Parts []Part
}

// Part is one stream of a sandbox's output, or all of its other files with its image's volumes.
type Part struct {
	// Stream is empty for the other files.
	Stream string
	Usage  runtime.DiskUsage
}

// Total adds up the parts.
func (s Sandbox) Total() (total runtime.DiskUsage) {
	for _, part := range s.Parts {
		total = total.Plus(part.Usage)
	}
	return total
}

// Measure leaves out what cannot be read.
func (s Sandboxes) Measure(ctx context.Context, path string) Sandbox {
	sandbox := Sandbox{Path: path}
	if info, err := os.Lstat(path); err == nil {
		sandbox.LastUse = info.ModTime()
	}
	others, _ := s.Disk.Usage(ctx, logs.WithFolder(path)...)
	dir, private := logs.Locate(path)
	for _, stream := range streams {
		names := []string{stream, logs.OldDir(stream)}
		if private {
			names = append(names, logs.TimesFile(stream))
		}
		var output runtime.DiskUsage
		for _, name := range names {
			usage, _ := s.Disk.Usage(ctx, filepath.Join(dir, name))
			output = output.Plus(usage)
		}
		others.Bytes -= min(output.Bytes, others.Bytes)
		others.Inodes -= min(output.Inodes, others.Inodes)
		sandbox.Parts = append(sandbox.Parts, Part{Stream: stream, Usage: output})
	}
	volumes, _ := s.Disk.Usage(ctx, path+runtime.ImageVolumesSuffix)
	sandbox.Parts = append(sandbox.Parts, Part{Usage: others.Plus(volumes)})
	return sandbox
}

// Idle measures the sandboxes that were last in use before cutoff, and lists the oldest first.
// Those of an earlier list are not read again, as a disk can be short for months.
func (s Sandboxes) Idle(ctx context.Context, cutoff time.Time, earlier []Sandbox) (idle []Sandbox, err error) {
	known := make(map[string]Sandbox, len(earlier))
	for _, sandbox := range earlier {
		known[sandbox.Path] = sandbox
	}
	err = s.each(ctx, func(path, suffix string) {
		if suffix != "" {
			return
		}
		if lastUse, isIdle := s.idleBefore(path, cutoff); isIdle && lastUse.Equal(known[path].LastUse) {
			idle = append(idle, known[path])
		} else if isIdle {
			idle = append(idle, s.Measure(ctx, path))
		}
	})
	slices.SortFunc(idle, func(a, b Sandbox) int { return a.LastUse.Compare(b.LastUse) })
	return idle, err
}

// Large is a part of a sandbox that is worth removing.
type Large struct {
	Sandbox Sandbox
	*Part
}

// LargeParts lists the parts that have at least so much of r, the largest first.
func LargeParts(sandboxes []Sandbox, r disk.Resource, least int64) (large []Large) {
	for _, sandbox := range sandboxes {
		for i := range sandbox.Parts {
			if part := &sandbox.Parts[i]; r.Of(part.Usage) >= least {
				large = append(large, Large{sandbox, part})
			}
		}
	}
	slices.SortStableFunc(large, func(a, b Large) int { return cmp.Compare(r.Of(b.Usage), r.Of(a.Usage)) })
	return large
}

// Trim removes parts in their order until there is enough room. A sandbox itself stays, with its owner and its time.
func (s Sandboxes) Trim(ctx context.Context, parts []Large, enough func() bool) (trimmed int) {
	for _, part := range parts {
		if ctx.Err() != nil || enough() {
			break
		}
		if !s.untouched(part.Sandbox) {
			continue
		}
		path := part.Sandbox.Path
		var err error
		if part.Stream == "" {
			err = s.removeAllButOutput(ctx, path)
		} else {
			err = s.cutOutput(path, part.Stream)
		}
		if err != nil {
			slog.Warn("cannot trim a sandbox", "sandbox", path, "error", err)
		}
		_ = os.Chtimes(path, time.Time{}, part.Sandbox.LastUse)
		part.Usage = runtime.DiskUsage{}
		trimmed++
	}
	return trimmed
}

// untouched is false if a task has borrowed the sandbox since it was measured.
func (s Sandboxes) untouched(sandbox Sandbox) bool {
	info, err := os.Lstat(sandbox.Path)
	return err == nil && info.ModTime().Equal(sandbox.LastUse)
}

func (s Sandboxes) removeAllButOutput(ctx context.Context, sandbox string) error {
	folder, err := os.Open(sandbox)
	if err != nil {
		return err
	}
	defer folder.Close()
	firstErr := s.Disk.RemoveTree(sandbox + runtime.ImageVolumesSuffix)
	err = disk.EachName(ctx, folder, func(name string) error {
		if !logs.ShowsOutput(sandbox, name) {
			// One file that cannot be removed does not keep the others.
			removeErr := s.Disk.RemoveTree(filepath.Join(sandbox, name))
			firstErr = cmp.Or(firstErr, removeErr)
		}
		return nil
	})
	return cmp.Or(err, firstErr)
}

// cutOutput truncates the file, since removing it would free nothing for as long as a slow reader has it open.
func (s Sandboxes) cutOutput(sandbox, stream string) (err error) {
	dir, private := logs.Locate(sandbox)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	keep := int64(keptOutputBytes)
	rotated := filepath.Join(dir, logs.OldDir(stream))
	if !isGone(rotated) {
		keep = 0 // The current file is not the beginning of the output.
		losingOutput(sandbox, func() { err = s.Disk.RemoveTree(rotated) })
	}
	info, statErr := root.Lstat(stream)
	if statErr != nil || !info.Mode().IsRegular() { // The task has put something else there.
		return errors.Join(err, s.Disk.RemoveTree(filepath.Join(dir, stream)))
	}
	file, openErr := s.Disk.OpenRegular(root, stream, os.O_WRONLY, 0)
	if openErr != nil {
		return errors.Join(err, openErr)
	}
	defer file.Close()
	ownLinks := uint64(1)
	if logs.IsHardLinked(sandbox, stream) {
		ownLinks++
	}
	// With another name it may be a copy that someone keeps, or not the task's file at all.
	if links, linksErr := s.Disk.Links(file); linksErr != nil || links > ownLinks {
		return errors.Join(err, linksErr)
	}
	if info.Size() <= keep { // What is large is the room that was set aside past its end.
		return errors.Join(err, file.Truncate(info.Size()))
	}
	losingOutput(sandbox, func() { err = errors.Join(err, file.Truncate(keep)) })
	if private {
		logs.CutTimes(dir, stream, keep)
	}
	return err
}

// Evict removes whole sandboxes in their order until there is enough room.
func (s Sandboxes) Evict(ctx context.Context, sandboxes []Sandbox, enough func() bool) (removed int) {
	for _, sandbox := range sandboxes {
		if ctx.Err() != nil || enough() {
			break
		}
		if s.untouched(sandbox) {
			losingOutput(sandbox.Path, func() { s.remove(sandbox.Path) })
			removed++
		}
	}
	return removed
}
