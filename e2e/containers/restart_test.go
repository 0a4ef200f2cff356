//go:build linux

package containers

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
)

func TestAContainerKeepsItsVolumePortAndNameThroughRestarts(t *testing.T) {
	n := newNode(t).start()
	const script = "echo $(hostname) $(ls /scratch 2>/dev/null) >>/data/runs; touch /scratch; exec httpd -f -h /data"
	succeeds(t, n.taskctl("run", "-d", "--id", "a", "--restart", "always", "--grace", "0", "--network", "cni", "-p", "8080:80",
		"--image", n.imageWith("app", withVolumes("/data")), "--shell", script))
	var view struct {
		Incarnation string
		PID         int
		Usage       struct{ MemoryPeakBytes int }
	}
	inspect := func() {
		require.NoError(t, json.Unmarshal([]byte(succeeds(t, n.taskctl("inspect", "-o", "json", "a"))), &view))
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Second}
	awaitRuns := func(count int) {
		inspect()
		testbed.Eventually(t, "its port serves a line for each attempt", func() bool {
			page, err := client.Get("http://10.88.0.1:8080/runs")
			if err != nil {
				return false
			}
			defer page.Body.Close()
			text, _ := io.ReadAll(page.Body)
			return string(text) == strings.Repeat(view.Incarnation+"\n", count)
		})
	}
	awaitRuns(1)
	testbed.Kill(t, view.PID)
	awaitRuns(2)
	require.Contains(t, fails(t, n.taskctl("run", "--network", "cni", "-p", "8080:80", "--image", n.busybox, "true")), `published by the task "a"`)
	succeeds(t, n.taskctl("restart", "a"))
	awaitRuns(3)
	n.PowerOff()
	n.restart()
	awaitRuns(4)
	succeeds(t, n.taskctl("kill", "--wait", "a"))
	inspect()
	require.Positive(t, view.Usage.MemoryPeakBytes)
	n.awaitClean()
}
