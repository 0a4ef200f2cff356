//go:build linux

package mesos

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
	"tasklet/runtime/conformance/transcript"
)

// TASKLET_TEST_MESOS_GO names the program of testdata/mesosgo, which is a scheduler and an executor on Debian's mesos-go.
func TestMesosGoThroughKillsOfTheDaemonAndTheLeadingShim(t *testing.T) {
	built := os.Getenv("TASKLET_TEST_MESOS_GO")
	if built == "" {
		t.Skip("needs Debian's mesos-go; run `make e2e-mesos`")
	}
	const tasks, steps = 3, 12 // as in the program
	for _, encoding := range []string{"x-protobuf", "json"} {
		t.Run(encoding, func(t *testing.T) {
			first := newCluster(t, 1)
			second := first.standby()
			n := first.nodes[0]
			program := filepath.Join(n.Dir, "mesosgo") // where the executor's user can run it
			run(t, "install", "-m", "755", built, program)
			var output transcript.Buffer
			framework := exec.CommandContext(t.Context(), program, "scheduler", "application/"+encoding, second.Address)
			framework.Stdout, framework.Stderr = &output, &output
			require.NoError(t, framework.Start())
			defer func() {
				if t.Failed() {
					t.Log(output.String())
				}
			}()
			await := func(text string) {
				t.Helper()
				testbed.Eventually(t, "the scheduler prints "+text, func() bool {
					require.NotContains(t, output.String(), "fatal")
					return strings.Contains(output.String(), text)
				})
			}
			await("message pong")
			await("update 0 TASK_RUNNING 2\n")
			n.Restart()
			await("update 0 TASK_RUNNING 5\n")
			first.Kill()
			n.Restart()
			await("failure 0\n")
			require.NoError(t, framework.Wait())

			require.Contains(t, output.String(), fmt.Sprintf("state has 1 agent, 1 executor and %d tasks", tasks))
			for task := range tasks {
				var want []string
				for step := range steps {
					want = append(want, fmt.Sprintf("update %d TASK_RUNNING %d", task, step))
				}
				want = append(want, fmt.Sprintf("update %d TASK_FINISHED 1", task)) // The 1 is how often the executor was given it.
				require.Equal(t, want, slices.Compact(regexp.MustCompile(fmt.Sprintf(`update %d .*`, task)).FindAllString(output.String(), -1)))
			}
		})
	}
}
