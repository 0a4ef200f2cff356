//go:build linux

package bootstrap

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// A keeper of version 1 hands this to every later one.
func TestBootVersion1Opens(t *testing.T) {
	var boot Boot
	require.NoError(t, json.Unmarshal([]byte(`{"version":1,"socket":"/s","lockFD":3,"recordDir":"/r",
		"cgroups":{"name":"/t","unified":true,"memory":"/m","cpu":"/c","cpuacct":"/a","pids":"/p"},
		"records":{"u":{"notes":"bg=="}},"handles":{"u":4}}`), &boot))
	require.Equal(t, Boot{
		Version: 1, Socket: "/s", LockFD: 3, RecordDir: "/r",
		Cgroups: &cgroup.Group{Name: "/t", Unified: true, Memory: "/m", CPU: "/c", CPUAcct: "/a", Pids: "/p"},
		Records: record.Snapshot{"u": {"notes": []byte("n")}},
		Handles: map[runtime.ID]proc.Handle{"u": 4},
	}, boot)
}
