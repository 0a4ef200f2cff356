package logs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"tasklet/runtime"
	"tasklet/runtime/disk"
)

// File writes one stream, as it is, to a log's folder or a sandbox, and rotates it.
type File struct {
	Dir, Stream string
	Rotation    runtime.Rotation
	OpenFile    Opener
	// Claim, if set, gives a file or folder to the sandbox's owner, or refuses it with fs.ErrPermission.
	Claim func(*os.File) error

	file *os.File
	// start is the offset in the stream at which the file begins.
	start int64
	// The file is full when size has come to limit, unless that is zero.
	size, limit int64
	// rotated is set by each rotation.
	rotated bool
	// unreported bytes have been dropped since the last that were written.
	unreported int
	// incomplete is true once output has been lost, and marked once readers can see that.
	incomplete, marked bool
}

// Put appends count bytes to a file. It returns how many it has, and an error if that is fewer.
type Put func(file *os.File, count int) (int, error)

func putBytes(output []byte) Put {
	return func(file *os.File, count int) (int, error) {
		n, err := file.Write(output[:count])
		output = output[n:]
		return n, err
	}
}

// Write drops what it cannot write, and returns how much that is.
func (f *File) Write(output []byte) (dropped int) {
	dropped = len(output)
	if f.begin() == nil {
		moved, _ := f.fill(dropped, putBytes(output))
		dropped -= moved
	}
	f.drop(dropped)
	return dropped
}

// end is the offset in the stream at which the file was last known to end.
func (f *File) end() int64 { return f.start + f.size }

// begin opens the file, and owns up to what has been dropped since the last write.
func (f *File) begin() error {
	if f.file != nil {
		if info, err := f.file.Stat(); err != nil || info.Size() != f.size { // Somebody else has changed it.
			f.Close()
		}
	}
	if err := f.ensureOpen(); err != nil || f.unreported == 0 {
		return err
	}
	notice := fmt.Appendf(nil, "\n"+droppedNotice, f.unreported)
	_, err := f.fill(len(notice), putBytes(notice))
	if err == nil {
		f.unreported = 0
	}
	return err
}

func (f *File) drop(count int) {
	f.unreported += count
	f.incomplete = f.incomplete || count > 0
	f.markIncomplete()
}

// markIncomplete makes the dropMarker if it is due. What kept the output from being written may
// prevent that too, so every later Write and Close tries again.
func (f *File) markIncomplete() {
	if !f.incomplete || f.marked {
		return
	}
	root, err := os.OpenRoot(f.Dir)
	if err != nil {
		return
	}
	defer root.Close()
	file, err := root.OpenFile(dropMarker(f.Stream), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		_ = file.Close()
	}
	f.marked = err == nil || errors.Is(err, fs.ErrExist)
}

// fill fills as many files as it takes.
func (f *File) fill(count int, put Put) (moved int, err error) {
	for moved < count && err == nil {
		if err := f.ensureOpen(); err != nil {
			return moved, err
		}
		fits := int64(count - moved)
		if f.limit > 0 {
			fits = min(fits, f.limit-f.size)
		}
		var n int
		n, err = put(f.file, int(fits))
		f.size += int64(n)
		moved += n
	}
	return moved, err
}

// keptFiles is how many older files there may be.
func (f *File) keptFiles() int { return max(f.Rotation.Files-1, 1) }

func (f *File) full() bool { return f.limit > 0 && f.size >= f.limit }

// ensureOpen leaves a file open that has room, and rotates the current one if it is full.
func (f *File) ensureOpen() error {
	if f.file != nil && !f.full() {
		return nil
	}
	f.Close()
	root, err := os.OpenRoot(f.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	f.limit = f.Rotation.FileBytes
	if err := f.open(root, 0); errors.Is(err, disk.ErrNotRegular) || errors.Is(err, fs.ErrPermission) {
		_ = root.Remove(f.Stream) // the task has put something else there
	} else if err != nil || !f.full() {
		return err
	} else if err := f.rotate(root); err != nil {
		return f.overrun(root, err)
	}
	return f.open(root, os.O_EXCL)
}

// overrun lets a file that cannot be renamed grow, as far as the stream's whole
// bound. On Windows most programs forbid a rename for as long as they read.
func (f *File) overrun(root *os.Root, cause error) error {
	streamBytes := f.Rotation.FileBytes * int64(max(f.Rotation.Files, 2))
	f.limit = min(f.size+f.Rotation.FileBytes, streamBytes)
	if f.full() {
		return cause
	}
	err := f.open(root, 0)
	if err == nil && f.full() { // the task has written to it too
		f.Close()
		return cause
	}
	return err
}

func (f *File) open(root *os.Root, flags int) error {
	current, err := f.OpenFile.part(root, f.Stream, os.O_WRONLY|os.O_APPEND|os.O_CREATE|flags)
	if err != nil {
		return err
	}
	if current.end < f.size { // the task has truncated or removed what was written
		f.incomplete = true
	}
	f.file = current.file
	f.size = current.end
	f.start = lastOf(oldEnds(root, f.Stream)) // An earlier attempt of the task may have had rotation, even if this one has none.
	if f.Claim != nil {
		if err = f.Claim(f.file); err != nil {
			f.Close()
		}
	}
	return err
}

// rotate renames the current file to the offset at which it ends, and then removes the oldest. The
// order matters: the name of the newest old file is the only record of how far the stream has come,
// so there must be one at every moment, even if a single file is to be kept.
func (f *File) rotate(root *os.Root) error {
	f.Close()
	if root.Mkdir(OldDir(f.Stream), 0o750) == nil && f.Claim != nil {
		if dir, err := openOldDir(root, f.Stream); err == nil {
			_ = f.Claim(dir)
			_ = dir.Close()
		}
	}
	ends := oldEnds(root, f.Stream)
	ends = append(ends, lastOf(ends)+f.size)
	if err := root.Rename(f.Stream, oldName(f.Stream, lastOf(ends))); err != nil {
		return err
	}
	f.size = 0
	f.rotated = true
	kept := f.keptFiles()
	for i, end := range ends {
		if i < len(ends)-kept || end <= lastOf(ends)-int64(kept)*f.Rotation.FileBytes {
			_ = root.Remove(oldName(f.Stream, end)) // one that a reader holds goes the next time
		}
	}
	return nil
}

// Open has the file ready ahead of the first Write, which then needs no new descriptor.
func (f *File) Open() error { return f.ensureOpen() }

// Close lets go of the file. The next Write opens it again.
func (f *File) Close() {
	if f.file != nil {
		_ = f.file.Close()
		f.file = nil
	}
	f.markIncomplete()
}
