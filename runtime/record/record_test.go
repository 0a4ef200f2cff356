package record

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

const id runtime.ID = "0123456789abcdef01234567"

// version1 is what version 1 stores. It must open in every later release.
var version1 = map[Key][]byte{
	"header":  []byte("\x01\x2e\x4c\xa2\x58" + `{"kind":"task","parent":"p","workload":"/w","specParts":2}`),
	"spec.0":  []byte("\x01\x7a\x6c\x86\xf1" + `one`),
	"spec.1":  []byte("\x01\x11\xca\x8a\x66" + `two`),
	"notes":   []byte("\x01\x78\x08\xa3\xd2" + `n`),
	"process": []byte("\x01\xce\x69\x32\x56" + `{"pid":7,"birth":99,"workload":"/w","startedAt":"2027-01-01T00:00:00Z"}`),
	"outcome": []byte("\x01\x00\x3e\x6e\x5d" + `{"finishedAt":"2027-01-01T00:00:01Z","exit":{"code":0,"signal":9,"signalName":"SIGKILL"},"oom":{"limitBytes":2,"peakBytes":1,"ownLimit":true}}`),
}

func open(edit func(map[Key][]byte)) Table {
	values := maps.Clone(version1)
	edit(values)
	return Table{Store: NewMemory(Snapshot{id: values})}
}

func TestVersion1Opens(t *testing.T) {
	rec, err := open(func(map[Key][]byte) {}).Read(id)
	require.NoError(t, err)
	started := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	require.Equal(t, Record{
		Process: &Process{PID: 7, Birth: 99, Workload: "/w", StartedAt: started},
		Unit: runtime.Unit{
			Claimed:    true,
			Definition: runtime.Definition{ID: id, Kind: runtime.KindTask, Parent: "p", Spec: []byte("onetwo"), Notes: []byte("n")},
			Progress: runtime.Progress{Workload: "/w", PID: 7, StartedAt: started, Outcome: &runtime.Outcome{
				FinishedAt: started.Add(time.Second),
				Exit:       &runtime.Exit{Signal: 9, SignalName: "SIGKILL"},
				OOM:        &runtime.OOM{LimitBytes: 2, PeakBytes: 1, OwnLimit: true},
			}},
		},
	}, rec)
}

func TestEveryChangedByteIsNamedAsDamage(t *testing.T) {
	for key, whole := range version1 {
		for i := range whole {
			flipped := append([]byte(nil), whole...)
			flipped[i] ^= 1
			for _, value := range [][]byte{flipped, whole[:i]} {
				rec, err := open(func(values map[Key][]byte) { values[key] = value }).Read(id)
				require.NoError(t, err)
				require.Contains(t, rec.Damage, string(key))
				require.Equal(t, "/w", rec.Workload, "the workload can no longer be found")
				require.False(t, rec.Incomplete)
			}
		}
	}
}

func TestOnlyARecordThatNeverRanIsIncomplete(t *testing.T) {
	table := open(func(values map[Key][]byte) { delete(values, keyHeader) })
	rec, err := table.Read(id)
	require.NoError(t, err)
	require.False(t, rec.Incomplete)

	table = open(func(values map[Key][]byte) {
		maps.DeleteFunc(values, func(key Key, _ []byte) bool { return key != keySpec(0) })
	})
	rec, err = table.Read(id)
	require.NoError(t, err)
	require.True(t, rec.Incomplete)
}

func TestAnOutcomeIsNeverRewritten(t *testing.T) {
	table := open(func(map[Key][]byte) {})
	require.NoError(t, table.SetOutcome(id, runtime.Outcome{NotStarted: "later"}))
	outcome, err := table.Outcome(id)
	require.NoError(t, err)
	require.NotNil(t, outcome.OOM)
}

func TestAContainersProcessOfVersion1Opens(t *testing.T) {
	table := Table{Store: NewMemory(Snapshot{"unit": {keyProcess: seal([]byte(`{"pid":7,"birth":9,"container":{"bundle":"/b","runtime":["runc"],
		"leaf":"/l","stopSignal":3,"mainOnly":true,"console":{"log":"/0.log","terminal":true,"stdin":true},"addresses":["10.0.0.2"]}}`))}})}
	process, err := table.Process("unit")
	require.NoError(t, err)
	require.Equal(t, &Container{
		Bundle: "/b", Runtime: []string{"runc"}, Leaf: "/l", StopSignal: 3, MainOnly: true,
		Console: &runtime.Console{Log: "/0.log", Terminal: true, Stdin: true}, Addresses: []string{"10.0.0.2"},
	}, process.Container)
}
