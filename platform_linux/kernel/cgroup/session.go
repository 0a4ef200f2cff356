//go:build linux

package cgroup

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/proc"
)

// Members is Procs, with each process's Stat.
func (g Group) Members() (map[int]proc.Stat, error) {
	pids, err := g.Procs()
	members := map[int]proc.Stat{}
	for _, pid := range pids {
		if stat, err := proc.ReadStat(pid); err == nil {
			members[pid] = stat
		}
	}
	return members, err
}

// Exec names the processes of a command that was put in a group from outside: its first, those
// that have its mark, and all that descend from any of these or share a session that one leads.
type Exec struct {
	// Leader is the first process, and 0 if that is not known.
	Leader int
	Mark   proc.Mark
}

// roots adds to found the exec's processes that are known without their relations.
func (e Exec) roots(members map[int]proc.Stat, found map[int]bool) {
	// If the leader's parent is in the group, its PID has passed to another.
	if _, native := members[members[e.Leader].Parent]; e.Leader != 0 && !native {
		found[e.Leader] = true
	} else {
		delete(found, e.Leader)
	}
	for pid := range members {
		if e.Mark.IsOn(pid) {
			found[pid] = true
		}
	}
}

// ProcessesOf lists the processes that KillExec would end.
func (g Group) ProcessesOf(exec Exec) ([]int, error) {
	members, err := g.Members()
	sessions := map[int]bool{}
	exec.roots(members, sessions)
	return slices.Collect(maps.Keys(family(members, sessions))), err
}

// KillExec ends an exec's processes, and none of the group's others.
func (g Group) KillExec(exec Exec) error {
	const timeout = 5 * time.Second
	sessions := map[int]bool{}
	for began := time.Now(); time.Since(began) < timeout; time.Sleep(time.Millisecond) {
		members, err := g.Members()
		exec.roots(members, sessions)
		doomed := family(members, sessions)
		if len(doomed) == 0 {
			return err
		}
		for pid := range doomed {
			_ = proc.Signal(pid, members[pid].Birth, unix.SIGKILL)
		}
	}
	return fmt.Errorf("processes of the exec %d have not ended on SIGKILL", exec.Leader)
}

// family adds to sessions those that its members lead.
func family(members map[int]proc.Stat, sessions map[int]bool) map[int]bool {
	found := map[int]bool{}
	for size := -1; size != len(found); {
		size = len(found)
		for pid, stat := range members {
			if sessions[pid] || sessions[stat.Session] || found[stat.Parent] {
				found[pid] = true
				if stat.Session == pid {
					sessions[pid] = true
				}
			}
		}
	}
	return found
}
