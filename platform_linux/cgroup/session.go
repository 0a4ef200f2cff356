//go:build linux

package cgroup

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/proc"
)

// KillSession ends a process that was put in the group from outside, with all
// that descend from it or share a session with those.
func (g Group) KillSession(leader int) error {
	const patience = 5 * time.Second
	sessions := map[int]bool{leader: true}
	for began := time.Now(); time.Since(began) < patience; time.Sleep(time.Millisecond) {
		pids, err := g.Procs()
		members := map[int]proc.Stat{}
		for _, pid := range pids {
			if stat, err := proc.ReadStat(pid); err == nil {
				members[pid] = stat
			}
		}
		if _, native := members[members[leader].Parent]; native { // its PID has passed to another
			delete(sessions, leader)
		}
		doomed := family(members, sessions)
		if len(doomed) == 0 {
			return err
		}
		for pid := range doomed {
			if handle, _, err := proc.Open(pid, members[pid].Birth); err == nil {
				_ = handle.Signal(unix.SIGKILL)
				handle.Close()
			}
		}
	}
	return fmt.Errorf("processes of the session %d have not ended on SIGKILL", leader)
}

// family adds to sessions those that its members lead.
func family(members map[int]proc.Stat, sessions map[int]bool) map[int]bool {
	found := map[int]bool{}
	for size := -1; size != len(found); {
		size = len(found)
		for pid, stat := range members {
			if sessions[pid] || sessions[stat.Session] || found[stat.Parent] {
				if found[pid] = true; stat.Session == pid {
					sessions[pid] = true
				}
			}
		}
	}
	return found
}
