package logs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"tasklet/runtime"
	"tasklet/runtime/disk"
)

// File writes one stream, as it is, to a sandbox, and rotates it. Output that
// cannot be written is dropped and counted, so that it never holds up a task.
type File struct {
	Sandbox, Stream string
	Rotation        runtime.Rotation
	OpenFile        Opener
	// Claim, if set, gives a file or folder to the sandbox's owner, or refuses it with fs.ErrPermission.
	Claim func(*os.File) error

	file *os.File
	// The file is full when size has come to limit, unless that is zero.
	size, limit int64
	// unreported bytes have been dropped since the last that were written.
	unreported int
}

// Write returns how much it dropped.
func (f *File) Write(output []byte) (dropped int) {
	if f.unreported > 0 && f.put(fmt.Appendf(nil, "\n"+droppedNotice, f.unreported)) == 0 {
		f.unreported = 0
	}
	dropped = f.put(output)
	f.unreported += dropped
	return dropped
}

func (f *File) put(output []byte) (left int) {
	for len(output) > 0 {
		if f.ready() != nil {
			break
		}
		fits := int64(len(output))
		if f.limit > 0 {
			fits = min(fits, f.limit-f.size)
		}
		n, err := f.file.Write(output[:fits])
		if f.size, output = f.size+int64(n), output[n:]; err != nil {
			break
		}
	}
	return len(output)
}

func (f *File) full() bool { return f.limit > 0 && f.size >= f.limit }

// ready leaves a file open that has room.
func (f *File) ready() error {
	if f.file != nil && !f.full() {
		return nil
	}
	f.Close()
	root, err := os.OpenRoot(f.Sandbox)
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
	if f.limit = min(f.size+f.Rotation.FileBytes, f.Rotation.FileBytes*int64(max(f.Rotation.Files, 2))); f.full() {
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
	if f.file, f.size = current.file, current.end; f.Claim != nil {
		if err = f.Claim(f.file); err != nil {
			f.Close()
		}
	}
	return err
}

// rotate removes the newest of the older files only after the next has its
// name, since that is what says where the stream has come to.
func (f *File) rotate(root *os.Root) error {
	f.Close()
	if root.Mkdir(OldDir(f.Stream), 0o750) == nil && f.Claim != nil {
		if dir, err := openOldDir(root, f.Stream); err == nil {
			_, _ = f.Claim(dir), dir.Close()
		}
	}
	ends := oldEnds(root, f.Stream)
	ends = append(ends, lastOf(ends)+f.size)
	if err := root.Rename(f.Stream, oldName(f.Stream, lastOf(ends))); err != nil {
		return err
	}
	kept := max(f.Rotation.Files-1, 1)
	for i, end := range ends {
		if i < len(ends)-kept || end <= lastOf(ends)-int64(kept)*f.Rotation.FileBytes {
			_ = root.Remove(oldName(f.Stream, end)) // one that a reader holds goes the next time
		}
	}
	return nil
}

// Open has the file ready ahead of the first Write, which then needs no new descriptor.
func (f *File) Open() error { return f.ready() }

// Close lets go of the file. The next Write opens it again.
func (f *File) Close() {
	if f.file != nil {
		_, f.file = f.file.Close(), nil
	}
}
