//go:build linux

package proc

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxOOMScore makes a process the kernel's first choice when memory runs out.
const MaxOOMScore = 1000

func oomScoreFile(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/oom_score_adj" }

// OOMScore reads a process's oom_score_adj.
func OOMScore(pid int) (score int, known bool) {
	text, _ := ReadOnce(oomScoreFile(pid))
	score, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return score, err == nil
}

// SetOOMScore does nothing to a process that has exited. Nor does it lower a
// score where that needs CAP_SYS_RESOURCE, and we lack it.
func SetOOMScore(pid, score int) error {
	err := os.WriteFile(oomScoreFile(pid), []byte(strconv.Itoa(score)), 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}
