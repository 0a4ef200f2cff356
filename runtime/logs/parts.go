package logs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// A stream that is rotated has its older files in the folder STREAM.old, each
// named by the offset at which it ends. So the files alone say where every byte
// belongs, whoever wrote them and wherever that was interrupted.

const (
	// maxOldFiles bounds the work that a task can cause by filling that folder.
	maxOldFiles = 1000
	// onlyCurrent is an offset past every older file.
	onlyCurrent = math.MaxInt64
)

// OldDir is the folder of a stream's older files, beside its current one.
func OldDir(stream string) string { return stream + ".old" }

func oldName(stream string, end int64) string {
	return filepath.Join(OldDir(stream), fmt.Sprintf("%016d", end))
}

// openOldDir opens nothing but a folder. The task could have put a FIFO there, whose opening would
// block; with the final dot that fails instead.
func openOldDir(root *os.Root, stream string) (*os.File, error) {
	return root.Open(OldDir(stream) + "/.")
}

// oldEnds lists where the older files end, in order.
func oldEnds(root *os.Root, stream string) (ends []int64) {
	dir, err := openOldDir(root, stream)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(maxOldFiles)
	for _, name := range names {
		if end, err := strconv.ParseInt(name, 10, 62); err == nil && end > 0 {
			ends = append(ends, end)
		}
	}
	slices.Sort(ends)
	return ends
}

func lastOf(ends []int64) int64 {
	if len(ends) == 0 {
		return 0
	}
	return ends[len(ends)-1]
}

// part is one file of a stream.
type part struct {
	file       *os.File
	start, end int64
	info       fs.FileInfo
	isOld      bool
}

// read gives less only if the file has shrunk.
func (p part) read(offset, count int64) ([]byte, error) {
	data := make([]byte, count)
	n, err := p.file.ReadAt(data, offset-p.start)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// parts are oldest first.
type parts []part

func (all parts) close() {
	for _, p := range all {
		_ = p.file.Close()
	}
}

func (all parts) end() int64 {
	if len(all) == 0 {
		return 0
	}
	return all[len(all)-1].end
}

// currentStart is where the current file begins, or would. It needs a part.
func (all parts) currentStart() int64 {
	last := all[len(all)-1]
	if last.isOld {
		return last.end
	}
	return last.start
}

// open opens the current file, and the older ones that go past from. It finds
// none in a sandbox that is not there.
func (o Output) open(stream string, from int64) (parts, error) {
	dir := o.dir()
	all, err := o.openIn(dir, stream, from)
	// The launch may have made the log meanwhile, and what was found in the sandbox is then only a link
	// to it. The log is made before its links, so a second look settles that.
	if dir == o.Sandbox && o.dir() != dir {
		all.close()
		return o.openIn(Folder(o.Sandbox), stream, from)
	}
	return all, err
}

func (o Output) openIn(dir, stream string, from int64) (parts, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, ignoreAbsence(err)
	}
	defer root.Close()
	current, ends, err := o.openCurrent(root, stream)
	if ignoreAbsence(err) != nil {
		return nil, err
	}
	var all parts
	for i, end := range ends {
		// Between two files there is no current one, and the newest tells the end.
		if end <= from && (current.file != nil || i < len(ends)-1) {
			continue
		}
		if old, err := o.OpenFile.part(root, oldName(stream, end), os.O_RDONLY); err == nil {
			old.start = end - old.end
			old.end = end
			old.isOld = true
			all = append(all, old)
		}
	}
	if current.file != nil {
		current.start = lastOf(ends)
		current.end = lastOf(ends) + current.end
		all = append(all, current)
	}
	return all, nil
}

// openCurrent opens the current file and lists the older ones. The two steps are not atomic. If a
// rotation came between them, the file would be placed at the wrong offset, so the list is read
// before and after, and the steps are repeated if it has changed.
func (o Output) openCurrent(root *os.Root, stream string) (current part, ends []int64, err error) {
	if !o.Rotated {
		current, err = o.OpenFile.part(root, stream, os.O_RDONLY)
		return current, nil, err
	}
	const tries = 10
	ends = oldEnds(root, stream)
	for range tries {
		before := lastOf(ends)
		current, err = o.OpenFile.part(root, stream, os.O_RDONLY)
		ends = oldEnds(root, stream)
		if lastOf(ends) == before {
			return current, ends, err
		} else if err == nil {
			_ = current.file.Close()
		}
	}
	return part{}, ends, nil
}

func ignoreAbsence(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (open Opener) part(root *os.Root, name string, flags int) (part, error) {
	file, err := open(root, name, flags, 0o640)
	if err != nil {
		return part{}, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return part{}, err
	}
	return part{file: file, end: info.Size(), info: info}, nil
}
