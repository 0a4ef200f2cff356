//go:build linux

package backend

import (
	"errors"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime/record"
)

func hasInit(rec record.Record) bool { return rec.Container() != nil && rec.Container().Init }

// signalPastInit signals a container's command, or every process but its init. That would pass
// the signal on, and many programs take a second one as the word to stop at once.
func (b *Backend) signalPastInit(rec record.Record, code unix.Signal, all bool) error {
	command := b.commandPID(rec)
	members, err := b.tree(rec).Members()
	delete(members, rec.PID)
	if command == rec.PID && (!all || len(members) == 0) { // It has yet to start the command, and passes the signal on when it has.
		return errors.Join(err, b.handles.signal(rec.ID, code))
	}
	for pid, stat := range members {
		if all || pid == command {
			err = errors.Join(err, proc.Signal(pid, stat.Birth, code))
		}
	}
	return err
}

// commandPID is the process that runs a unit's command. With an init that is its oldest
// child, since the others are orphans that it has been given.
func (b *Backend) commandPID(rec record.Record) int {
	if !hasInit(rec) {
		return rec.PID
	}
	members, _ := b.tree(rec).Members()
	oldest := rec.PID
	for pid, stat := range members {
		birth := members[oldest].Birth
		if stat.Parent == rec.PID && (oldest == rec.PID || stat.Birth < birth || stat.Birth == birth && pid < oldest) {
			oldest = pid
		}
	}
	return oldest
}
