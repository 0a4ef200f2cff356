//go:build linux

package console

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/files"
	"tasklet/runtime"
	"tasklet/runtime/logs"
)

// sink is where a console's output goes. It never fails a write, but drops it.
type sink interface {
	// write may build its lines in scratch, which it returns.
	write(scratch []byte, stream Stream, output []byte) []byte
	// lineWise is true if the beginning of a line should wait for its end.
	lineWise() bool
	Dropped() uint64
	Reopen() error
	Close()
}

func newSink(config runtime.Console) sink {
	if config.Sandbox == "" {
		return criSink{logs.NewCRIFile(config.Log)}
	}
	return sandboxSink{logs.NewPair(config, files.Disk.OpenRegular, func(file *os.File) error { return claim(config.Sandbox, file) })}
}

type criSink struct{ *logs.CRIFile }

func (s criSink) write(scratch []byte, stream Stream, output []byte) []byte {
	return s.Write(scratch, time.Now(), string(stream), output)
}

func (criSink) lineWise() bool { return true }

type sandboxSink struct{ *logs.Pair }

func (s sandboxSink) write(scratch []byte, stream Stream, output []byte) []byte {
	s.Append(string(stream), output)
	return scratch
}

func (sandboxSink) lineWise() bool { return false }

// claim gives a file to the sandbox's owner, unless the task has made it a link to another's.
func claim(sandbox string, file *os.File) error {
	var owner, stat unix.Stat_t
	if err := errors.Join(unix.Lstat(sandbox, &owner), unix.Fstat(int(file.Fd()), &stat)); err != nil || stat.Uid == owner.Uid {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFREG && (stat.Nlink != 1 || stat.Size > 0) {
		return fs.ErrPermission
	}
	return file.Chown(int(owner.Uid), int(owner.Gid))
}

// droppedFile, in a console's folder, has the count. That spares each reader a call of the keeper.
const droppedFile = "dropped"

// Dropped is how many bytes the console in dir could not write.
func Dropped(dir string) uint64 {
	text, _ := os.ReadFile(filepath.Join(dir, droppedFile))
	count, _ := strconv.ParseUint(string(text), 10, 64)
	return count
}

// addDropped replaces the file, so that no reader finds it half written.
func addDropped(dir string, more uint64) {
	path := filepath.Join(dir, droppedFile)
	if os.WriteFile(path+".new", strconv.AppendUint(nil, Dropped(dir)+more, 10), 0o600) == nil {
		_ = os.Rename(path+".new", path)
	}
}

// write needs the turn.
func (c *console) write(scratch []byte, stream Stream, output []byte) []byte {
	before := c.log.Dropped()
	scratch = c.log.write(scratch, stream, output)
	if more := c.log.Dropped() - before; more > 0 {
		addDropped(c.dir, more)
	}
	return scratch
}
