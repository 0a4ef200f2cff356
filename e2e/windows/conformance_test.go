//go:build windows

package windows

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/platform_windows/backend"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
)

func (in instance) backendConfig(config backend.Config) backend.Config {
	config.Instance = in.name
	config.RunDir = in.dir + `\run`
	config.DataDir = in.dir + `\data`
	config.KeeperProgram = filepath.Join(bin, "tasklet-keeper.exe")
	config.PullStallTimeout = time.Minute
	config.RegistryConfigDir = in.dir + `\registries`
	return config
}

func purge(t *testing.T, config backend.Config) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	b, err := backend.Open(ctx, config)
	require.NoError(t, err)
	require.NoError(t, b.Purge(ctx))
	require.NoError(t, b.Close())
}

// opener returns a function that opens the instance. That is purged when the test ends.
func (in instance) opener(t *testing.T) func() *backend.Backend {
	config := in.backendConfig(backend.Config{})
	opened := false
	t.Cleanup(func() {
		if opened {
			purge(t, config)
		}
	})
	return func() *backend.Backend {
		opened = true
		b, err := backend.Open(context.Background(), config)
		require.NoError(t, err)
		return b
	}
}

func TestConformance(t *testing.T) {
	// limits_test.go has what Windows does instead.
	skips := map[string]string{
		"running out of memory gives the limit and the peak": "Windows refuses the allocation, so the peak need not be near the limit",
		"a CPU cap throttles":                                "Windows does not count the time throttled",
		"a process limit holds":                              "Windows limits processes, not threads",
		"limits can be lifted and tightened":                 "Windows counts processes, not threads",
	}
	if underWine {
		skips["stats show what is used"] = "needs real Windows: Wine counts no CPU time"
		skips["a group's volume is in each sandbox"] = "needs real Windows: Wine makes neither links nor junctions"
	}
	conformance.Run(t, func(t *testing.T) conformance.Subject {
		in := newInstance(t)
		open := in.opener(t)
		return conformance.Subject{
			Open: func() runtime.Runtime { return open() }, Dir: in.dir + `\data`,
			KillKeeper: func() { kill(t, in.keeperPID(t)) }, Alive: alive,
			RecordsOutliveKeeper: true, StatusOutlivesKeeper: true, RecordsEndWithTask: true, Skips: skips,
		}
	})
}
