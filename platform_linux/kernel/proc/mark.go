//go:build linux

package proc

import (
	"math/rand/v2"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Mark is a number that all descendants of a process have, whatever becomes of
// their parents, sessions and environments. Zero is no mark.
//
// It is kept as the soft limit on file locks, which every child inherits and
// which Linux has not enforced since 2.4.25. A cgroup of their own would also
// tell them apart, but programs read their limits from their own cgroup, and would find none.
type Mark uint64

// MarkDescendants gives a new mark to this process, and so to all that it starts from now on.
// It gives zero if the hard limit is too low for one.
func MarkDescendants() Mark {
	const least = 1 << 40
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) != nil {
		return 0
	}
	limit.Cur = least + rand.Uint64N(least)
	if unix.Setrlimit(unix.RLIMIT_LOCKS, &limit) != nil {
		return 0
	}
	return Mark(limit.Cur)
}

// IsOn reports whether a process has the mark. It reads /proc, since prlimit
// needs CAP_SYS_RESOURCE for the process of another user.
func (m Mark) IsOn(pid int) bool {
	if m == 0 {
		return false
	}
	text, _ := ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	_, limits, _ := strings.Cut(string(text), "Max file locks")
	soft, _, _ := strings.Cut(strings.TrimSpace(limits), " ")
	return soft == strconv.FormatUint(uint64(m), 10)
}
