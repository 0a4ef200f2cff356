//go:build linux

package keeper

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

func TestAnExitThatMeetsARemovalLeavesNoFile(t *testing.T) {
	launches := launchapi.LaunchDir(t.TempDir())
	store, err := newMemoryStore(nil, launches)
	require.NoError(t, err)
	table := record.Table{Store: store}
	for range 300 {
		id := runtime.NewID()
		require.NoError(t, store.Make(id))
		require.NoError(t, table.SetProcess(id, record.Process{PID: 1}))
		var exit sync.WaitGroup
		exit.Go(func() { _ = table.SetProcess(id, record.Process{PID: 1, Exit: &runtime.Exit{}}) })
		exit.Go(func() { err = store.Remove(id) })
		exit.Wait()
		require.NoError(t, err)
	}
	left, err := launches.IDs()
	require.NoError(t, err)
	require.Empty(t, left)
}
