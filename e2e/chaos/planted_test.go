//go:build linux

package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/podbed"
)

// bug is an edit of one file. Each of these shows only after a crash.
type bug struct {
	name             string
	breaks           checker.Claim
	file, text, with string
}

var bugs = []bug{
	{"statuses are not pinned", checker.TrueEnd, "platform_linux/keeper/lease.go", "if h.pins != nil {", "if false {"},
	{"the keeper keeps no time limit", checker.OnTime, "runtime/keeper/deadline.go", "if p.MaxTime > 0 {", "if false {"},
	{"tokens are not stored", checker.RunsOnce, "server/model/task.go", `json:"token,omitempty"`, `json:"-"`},
	{"acknowledgements are not stored", checker.InOrder, "server/model/task.go", `json:"acked,omitempty"`, `json:"-"`},
	{"recovered tasks are not counted", checker.InBounds, "server/model/record.go", "accepted.Request, err = resources.", "_, err = resources."},
	{"half-made pods are not removed", checker.NoLeak, "server/agent/pod.go", "ps.discard(p)", "ps.freeName(p)"},
}

// build returns a folder of programs with the bug. The source tree is not touched.
func (b bug) build(t *testing.T) string {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	require.NoError(t, err, "this test needs Go and the source tree")
	original, scratch, programs := filepath.Join(strings.TrimSpace(string(module)), b.file), t.TempDir(), t.TempDir()
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), b.text), "%s has changed; plant the bug anew", b.file)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {original: scratch + "/planted.go"}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(scratch+"/planted.go", []byte(strings.Replace(string(source), b.text, b.with, 1)), 0o600))
	require.NoError(t, os.WriteFile(scratch+"/overlay.json", overlay, 0o600))
	build := exec.Command("go", "build", "-trimpath", "-tags", "crashpoints", "-overlay", scratch+"/overlay.json", "-o", programs, "tasklet/cmd/taskletd", "tasklet/cmd/tasklet-keeper")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return programs
}

// TestPlantedBugs runs the campaign as it is, on programs with a bug, until the checker names the claim that it breaks.
func TestPlantedBugs(t *testing.T) {
	podbed.Need(t)
	const rounds, killsPerRound = 10, 20
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			c := newCampaign(t, b.build(t), *seed)
			c.patience = 10 * time.Second // for what will never be clean
			for round := 1; round <= rounds; round++ {
				c.storm(killsPerRound, 20*killsPerRound)
				violations := c.finish().Violations
				if i := slices.IndexFunc(violations, func(v checker.Violation) bool { return v.Claim == b.breaks }); i >= 0 {
					fmt.Printf("%s: caught within %d kills: %v\n", b.name, round*killsPerRound, violations[i])
					return
				}
			}
			t.Fatalf("the checker saw no breach of %q", b.breaks)
		})
	}
}
