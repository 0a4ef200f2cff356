//go:build linux

package dynamicuser

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/files"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
)

// ipcDirs hold POSIX shared memory and semaphores, and POSIX message queues.
// They are in memory, and nothing else would ever free what a task left there.
var ipcDirs = []string{"/dev/shm", "/dev/mqueue"}

// RemoveIPC implements runtime.DynamicUsers.
func (Host) RemoveIPC(user runtime.UserID) error {
	var errs []error
	for _, dir := range ipcDirs {
		errs = append(errs, removeOwned(dir, user))
	}
	for _, kind := range systemVKinds {
		errs = append(errs, kind.removeOwned(user))
	}
	return errors.Join(errs...)
}

// removeOwned looks only at the top of dir. That is sticky, so no other task
// can put a file of its own in the place of one that we are about to remove.
func removeOwned(dir string, user runtime.UserID) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return ignoreAbsence(err)
	}
	defer root.Close()
	return eachEntry(root, func(name string, stat *syscall.Stat_t) error {
		if runtime.UserID(stat.Uid) != user {
			return nil
		}
		return files.Disk.RemoveTree(filepath.Join(dir, name))
	})
}

// systemVKind is one of the three kinds of System V IPC object.
type systemVKind struct {
	// table lists the objects, under a line that names the columns.
	table  string
	remove func(id uintptr) unix.Errno
}

var systemVKinds = []systemVKind{
	{"/proc/sysvipc/shm", func(id uintptr) unix.Errno { return control(unix.SYS_SHMCTL, id, unix.IPC_RMID, 0) }},
	{"/proc/sysvipc/msg", func(id uintptr) unix.Errno { return control(unix.SYS_MSGCTL, id, unix.IPC_RMID, 0) }},
	{"/proc/sysvipc/sem", func(id uintptr) unix.Errno { return control(unix.SYS_SEMCTL, id, 0, unix.IPC_RMID) }},
}

func control(call, a, b, c uintptr) unix.Errno {
	_, _, errno := unix.Syscall(call, a, b, c)
	return errno
}

// removeOwned goes by an object's creator, since a task can give the object itself to any user.
func (k systemVKind) removeOwned(user runtime.UserID) error {
	const idColumn = 1
	text, err := proc.ReadOnce(k.table)
	if err != nil {
		return ignoreAbsence(err)
	}
	header, rows, _ := strings.Cut(string(text), "\n")
	creatorColumn := slices.Index(strings.Fields(header), "cuid")
	for row := range strings.Lines(rows) {
		fields := strings.Fields(row)
		if fields[creatorColumn] != strconv.Itoa(int(user)) {
			continue
		}
		id, _ := strconv.Atoi(fields[idColumn])
		// EINVAL and EIDRM both say that it has been removed meanwhile.
		if errno := k.remove(uintptr(id)); errno != 0 && errno != unix.EINVAL && errno != unix.EIDRM {
			return &os.PathError{Op: "remove an object of", Path: k.table, Err: errno}
		}
	}
	return nil
}
