//go:build linux

package console

import (
	"errors"
	"io"
	"io/fs"
	"os"
	goruntime "runtime"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/files"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/logs"
)

// sink is where a console's output goes.
type sink interface {
	// take moves a batch from its FIFOs to the log, each byte exactly once even if the keeper
	// is killed. After an error the batch has what is left, and can be given again.
	take(b *batch) error
	// drop notes how much was discarded from each FIFO, and gives up on what take has left half done.
	drop(discarded map[consoleapi.Stream]int)
	// lineWise is true if the beginning of a line should wait for its end.
	lineWise() bool
	// rest closes the files that take can open again.
	rest()
	Dropped() uint64
	Reopen() error
	Close()
}

func newSink(dir string, config runtime.Console) sink {
	if config.Sandbox == "" {
		return newCRISink(dir, config.Log)
	}
	claimFile := func(file *os.File) error { return claim(config.Sandbox, file) }
	return taskSink{logs.NewPair(config, openAtEnd, claimFile)}
}

// taskSink writes a task's log, which has the bytes as they are.
type taskSink struct{ *logs.Pair }

// openAtEnd takes the place of O_APPEND, which splice refuses.
func openAtEnd(root *os.Root, name string, flags int, mode fs.FileMode) (*os.File, error) {
	file, err := files.Disk.OpenRegular(root, name, flags&^os.O_APPEND, mode)
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekEnd); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (s taskSink) take(b *batch) error {
	if len(b.pieces) == 0 {
		return nil
	}
	defer obeyQuotas()()
	if !b.announced {
		if err := s.Announce(b.pieces); err != nil {
			return err
		}
		b.announced = true
	}
	for _, stream := range outputs {
		put := func(file *os.File, count int) (int, error) { return b.fifos[stream].moveTo(file, nil, count) }
		moved, err := s.Fill(string(stream), b.bytesOf(stream), put)
		b.takeFirst(stream, moved)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s taskSink) drop(discarded map[consoleapi.Stream]int) {
	for stream, count := range discarded {
		s.Drop(string(stream), count)
	}
}

func (taskSink) lineWise() bool { return false }

func (s taskSink) rest() { s.Close() }

// obeyQuotas has the calling goroutine do without CAP_SYS_RESOURCE for a while. With
// that, ext4 would let the keeper write a task's output past the task's project quota.
func obeyQuotas() (restore func()) {
	const resource = 1 << unix.CAP_SYS_RESOURCE
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var usual [2]unix.CapUserData
	if unix.Capget(&header, &usual[0]) != nil || usual[0].Effective&resource == 0 {
		return func() {}
	}
	goruntime.LockOSThread() // Each thread has capabilities of its own.
	lowered := usual
	lowered[0].Effective &^= resource
	_ = unix.Capset(&header, &lowered[0])
	return func() {
		_ = unix.Capset(&header, &usual[0])
		goruntime.UnlockOSThread()
	}
}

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
