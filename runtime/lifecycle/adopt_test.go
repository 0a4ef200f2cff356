package lifecycle

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/record"
)

// spyOS notes each call that takes hold of a unit or changes it. Every process is alive.
type spyOS struct {
	OS
	calls []string
}

func (*spyOS) Scan(context.Context) Scan { return emptyScan{} }
func (s *spyOS) HoldConsole(context.Context, record.Record) {
	s.calls = append(s.calls, "hold console")
}
func (s *spyOS) EndOrphanedExecs(record.Record) { s.calls = append(s.calls, "end execs") }
func (s *spyOS) Forget(runtime.ID)              { s.calls = append(s.calls, "forget") }

func (s *spyOS) HoldProcess(record.Record) bool {
	s.calls = append(s.calls, "hold process")
	return true
}

type emptyScan struct{ Scan }

func (emptyScan) IDs() ([]runtime.ID, error)            { return nil, nil }
func (emptyScan) Find(runtime.ID) (string, bool, error) { return "", false, nil }

// withRunningUnit returns a Core that has one unit, and a listing of it.
func withRunningUnit(t *testing.T) (*Core, *spyOS, []runtime.Unit) {
	spy := &spyOS{}
	core := New(spy, record.NewMemory(nil), nil)
	id := runtime.NewID()
	require.NoError(t, core.table.Create(runtime.Definition{ID: id, Kind: runtime.KindTask, Spec: []byte("spec")}, "workload"))
	require.NoError(t, core.table.SetProcess(id, record.Process{PID: 7, StartedAt: time.Now()}))
	units, err := core.List(t.Context())
	require.NoError(t, err)
	require.Len(t, units, 1)
	return core, spy, units
}

func TestListAndInspectOnlyRead(t *testing.T) {
	core, spy, units := withRunningUnit(t)
	unit, err := core.Inspect(t.Context(), units[0].ID)
	require.NoError(t, err)
	require.Equal(t, runtime.Running, unit.Phase())
	require.Empty(t, spy.calls)
}

func TestOnlyTheFirstAdoptionEndsExecs(t *testing.T) {
	core, spy, units := withRunningUnit(t)
	for range 2 {
		adopted, err := core.Adopt(t.Context(), units)
		require.NoError(t, err)
		require.Equal(t, units, adopted)
	}
	require.Equal(t, []string{"hold process", "hold console", "end execs", "hold process", "hold console"}, spy.calls)
}

func TestAdoptLetsGoOfAUnitThatEndedAfterTheListing(t *testing.T) {
	core, spy, units := withRunningUnit(t)
	exit := &runtime.Exit{Code: 3}
	require.NoError(t, core.table.SetOutcome(units[0].ID, runtime.Outcome{FinishedAt: time.Now(), Exit: exit}))
	adopted, err := core.Adopt(t.Context(), units)
	require.NoError(t, err)
	require.Equal(t, exit, adopted[0].Outcome.Exit)
	require.Equal(t, units[0].Spec, adopted[0].Spec)
	require.Equal(t, []string{"forget"}, spy.calls)
}

func TestAdoptLeavesOutAUnitThatWentAfterTheListing(t *testing.T) {
	core, spy, units := withRunningUnit(t)
	require.NoError(t, core.table.Store.Remove(units[0].ID))
	adopted, err := core.Adopt(t.Context(), units)
	require.NoError(t, err)
	require.Empty(t, adopted)
	require.Equal(t, []string{"forget"}, spy.calls)
}
