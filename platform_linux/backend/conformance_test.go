//go:build linux

package backend_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
	"tasklet/platform_linux/backend"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
)

func TestMain(m *testing.M) {
	conformance.Puppet()
	os.Exit(testbed.Main(m))
}

func TestConformance(t *testing.T) {
	for _, driver := range slices.Compact([]string{testbed.Driver(), "none"}) {
		t.Run(driver, func(t *testing.T) {
			conformance.Run(t, func(t *testing.T) conformance.Subject { return newSubject(t, driver) })
		})
	}
}

func newSubject(t *testing.T, driver string) conformance.Subject {
	in := testbed.NewInstance(t, driver)
	open := func() *backend.Backend {
		b, err := backend.Open(context.Background(), backend.Config{
			Driver: backend.DriverName(driver), CgroupRoot: in.CgroupRoot, RunDir: in.RunDir, DataDir: in.DataDir,
			KeeperProgram: filepath.Join(testbed.Bin, "tasklet-keeper"),
		})
		require.NoError(t, err)
		return b
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
		defer cancel()
		b := open()
		require.NoError(t, b.Purge(ctx))
		require.NoError(t, b.Close())
	})
	return conformance.Subject{
		Open:                 func() runtime.Runtime { return open() },
		Dir:                  in.DataDir,
		KillKeeper:           func() { testbed.Kill(t, in.KeeperPID(t)) },
		Alive:                testbed.Alive,
		RecordsOutliveKeeper: driver != "none",
		StatusOutlivesKeeper: testbed.StatusOutlivesParent(),
	}
}
