//go:build linux

package chaos

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/e2e/chaos/checker"
)

// script is a plan, with the details that the checker need not know.
type script struct {
	checker.Plan
	// life is how long it runs before it meets its fate.
	life time.Duration
	// stubborn ignores SIGTERM, and spawns leaves a detached process.
	stubborn, spawns bool
	// first is a line of the shell that comes before its life.
	first string
	// listens reads its input to the end, and says what it has heard.
	listens bool
}

// memoryMiB is the limit of a task that overeats.
const memoryMiB = 24

// argv runs the script. It appends its first and last acts to a history.
func (s script) argv(name, history string) []string {
	if s.Fate == checker.CannotStart {
		return []string{"/no/such/program"}
	}
	act := func(kind checker.Kind) string {
		return fmt.Sprintf(`echo '{"Kind":"%s","Task":"%s"}' >>%s`, kind, name, history)
	}
	lines := []string{
		"exec 3>&2 2>/dev/null", // The shell's own words, such as "Terminated", would spoil the comparison.
		act(checker.Ran),
		"echo " + name,
		"echo " + name + " begins >&3",
	}
	if s.Lines > 0 {
		lines = append(lines, fmt.Sprintf("i=0; while [ $i -lt %d ]; do i=$((i+1)); echo $i; done", s.Lines))
	}
	lines = append(lines, "printf "+name, "echo "+name+" ends >/proc/self/fd/3", act(checker.Printed), s.first)
	if s.stubborn {
		lines = append(lines, "trap '' TERM")
	}
	if s.spawns {
		lines = append(lines, "setsid sleep 3600 &")
	}
	if s.listens {
		heard := fmt.Sprintf(`'{"Kind":"%s","Task":"%s","Stream":"%s","Text":"'${sum%%%% *}'"}'`, checker.Heard, name, checker.TaskInput)
		lines = append(lines, "sum=$(sha256sum) && echo "+heard+" >>"+history)
	}
	if s.life > 0 {
		lines = append(lines, fmt.Sprintf("sleep %.3f", s.life.Seconds()))
	}
	switch s.Fate {
	case checker.Exits:
		lines = append(lines, act(checker.Ending), fmt.Sprint("exit ", s.Code))
	case checker.Crashes:
		lines = append(lines, act(checker.Ending), fmt.Sprintf("kill -%d $$", s.Signal))
	case checker.Overeats:
		// Without fullblock, dd would take a read that was cut short for its one block, and exit with 0.
		lines = append(lines, act(checker.Ending), fmt.Sprintf("exec dd if=/dev/zero of=/dev/null bs=%dM count=1 iflag=fullblock", 2*memoryMiB))
	default:
		lines = append(lines, "exec sleep 3600")
	}
	return []string{"/bin/sh", "-c", strings.Join(lines, "\n")}
}

// dice make one scenario's choices, so that a seed gives the same scenarios in any order.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) percent(chance int) bool { return d.IntN(100) < chance }

func (d dice) upTo(most time.Duration) time.Duration { return time.Duration(d.Int64N(int64(most))) }

func oneOf[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func (d dice) script() script {
	s := script{stubborn: d.percent(15), spawns: d.percent(5)}
	if d.percent(25) {
		s.life = d.upTo(150 * time.Millisecond)
	}
	if d.percent(20) {
		s.Lines = d.IntN(3000)
	}
	switch roll := d.IntN(100); {
	case roll < 60:
		s.Fate, s.Code = checker.Exits, oneOf(d, 0, 1+d.Uint32N(99))
	case roll < 70:
		s.Fate, s.Signal = checker.Crashes, uint32(oneOf(d, unix.SIGUSR1, unix.SIGALRM, unix.SIGHUP))
	case roll < 71:
		s.Fate = checker.Overeats
	case roll < 74:
		s.Fate = checker.CannotStart
	default:
		s.Fate, s.life = checker.Stays, 0
	}
	return s
}
