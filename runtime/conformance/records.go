package conformance

import (
	"bytes"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

var recordCases = map[string]func(*bed){
	"a large record is whole after a restart": func(b *bed) {
		def := runtime.Definition{
			ID: runtime.NewID(), Kind: runtime.KindTask, Parent: runtime.NewID(),
			Spec: bytes.Repeat([]byte("\x00\xffspec\n"), 200_000), Notes: []byte("first"),
		}
		require.NoError(b, b.rt.Create(b.ctx, def))
		def.Notes = bytes.Repeat([]byte{7}, runtime.MaxNotesBytes)
		require.NoError(b, b.rt.SetNotes(b.ctx, def.ID, def.Notes))
		require.Error(b, b.rt.SetNotes(b.ctx, def.ID, make([]byte, runtime.MaxNotesBytes+1)))
		b.restart(func() {})
		unit := b.listed(def.ID)
		require.Equal(b, def, unit.Definition)
		require.Equal(b, runtime.Created, unit.Phase())
		require.Empty(b, unit.Damage)
	},
	"a spec is written once": func(b *bed) {
		id := b.create()
		require.NoError(b, b.rt.Create(b.ctx, runtime.Definition{ID: id, Kind: runtime.KindTask, Spec: []byte("other")}))
		require.Equal(b, "spec", string(b.inspect(id).Spec))
	},
	"a grouping unit has no workload": func(b *bed) {
		id := runtime.NewID()
		require.NoError(b, b.rt.Create(b.ctx, runtime.Definition{ID: id, Kind: runtime.KindFramework}))
		require.Empty(b, b.listed(id).Workload)
		require.Error(b, b.rt.Start(b.ctx, id, b.launch(id, runtime.Limits{})))
	},
	"an unknown unit is not found, and is already destroyed": func(b *bed) {
		id := runtime.NewID()
		_, err := runtime.InspectAndAdopt(b.ctx, b.rt, id)
		require.ErrorIs(b, err, runtime.ErrNotFound)
		require.ErrorIs(b, b.rt.SetNotes(b.ctx, id, nil), runtime.ErrNotFound)
		require.ErrorIs(b, b.rt.Stop(b.ctx, id, runtime.Forced), runtime.ErrNotFound)
		require.NoError(b, b.rt.Release(b.ctx, id))
		require.NoError(b, b.rt.Destroy(b.ctx, id))
	},
	"release keeps the outcome": func(b *bed) {
		id := b.run("exit 7")
		outcome := b.outcome(id)
		for range 2 {
			require.NoError(b, b.rt.Release(b.ctx, id))
		}
		require.Equal(b, outcome, *b.listed(id).Outcome)
	},
	"destroy works in every phase, and leaves nothing": func(b *bed) {
		running, exited := b.run("sleep"), b.run("exit 0")
		pid := b.inspect(running).PID
		b.outcome(exited)
		for _, id := range []runtime.ID{b.create(), running, exited, running} {
			require.NoError(b, b.rt.Destroy(b.ctx, id))
		}
		require.Empty(b, b.list())
		b.awaitDeath(pid)
	},
}
