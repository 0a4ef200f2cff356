package keeper

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/keeperapi"
	"tasklet/runtime/record"
)

// succeed starts a keeper on the record that an earlier one left, and connects to it.
func succeed(t *testing.T, host *fakeHost, p record.Process) (record.Table, *keeperapi.Client) {
	table := record.Table{Store: record.NewMemory(nil)}
	require.NoError(t, table.Create(runtime.Definition{ID: unit, Kind: runtime.KindTask}, ""))
	require.NoError(t, table.SetProcess(unit, p))
	k, err := New(table.Store, host)
	require.NoError(t, err)
	ours, theirs := net.Pipe()
	go k.Serve(theirs)
	client := keeperapi.NewClient(ours, func(runtime.ID) {})
	t.Cleanup(client.Close)
	return table, client
}

func requireKillAfter(t *testing.T, host *fakeHost, span time.Duration) {
	t.Helper()
	time.Sleep(span - time.Millisecond)
	synctest.Wait()
	require.Zero(t, host.kills.Load())
	time.Sleep(time.Millisecond)
	synctest.Wait()
	require.EqualValues(t, 1, host.kills.Load())
}

func TestATimeLimitCountsFromTheStartAndNotFromTheAdoption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &fakeHost{}
		table, _ := succeed(t, host, record.Process{PID: 7, StartedAt: time.Now().Add(-time.Minute), MaxTime: 3 * time.Minute})
		requireKillAfter(t, host, 2*time.Minute)
		require.True(t, table.Overdue(unit))
	})
}

func TestAUnitThatHasExitedIsNotOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &fakeHost{}
		host.exited.Store(true)
		table, _ := succeed(t, host, record.Process{PID: 7, StartedAt: time.Now().Add(-time.Hour), MaxTime: time.Minute})
		synctest.Wait()
		require.Zero(t, host.kills.Load())
		require.False(t, table.Overdue(unit))
	})
}

func TestAGracePeriodOutlastsATimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &fakeHost{}
		table, _ := succeed(t, host, record.Process{PID: 7, StartedAt: time.Now(), MaxTime: time.Minute})
		require.NoError(t, table.SetStop(unit, record.Stop{Deadline: time.Now().Add(time.Hour)}))
		requireKillAfter(t, host, time.Hour)
		require.False(t, table.Overdue(unit))
	})
}

func TestADeadlineIsReadWhenTheDaemonSaysSoOrDies(t *testing.T) {
	for name, then := range map[string]func(*testing.T, *keeperapi.Client){
		"it says so": func(t *testing.T, c *keeperapi.Client) { require.NoError(t, c.Adopt(t.Context(), unit)) },
		"it dies":    func(_ *testing.T, c *keeperapi.Client) { c.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := &fakeHost{}
				table, client := succeed(t, host, record.Process{PID: 7, StartedAt: time.Now()})
				require.NoError(t, table.SetStop(unit, record.Stop{Deadline: time.Now().Add(time.Hour)}))
				require.NoError(t, client.Adopt(t.Context(), unit))
				require.NoError(t, table.SetStop(unit, record.Stop{Deadline: time.Now().Add(time.Minute)}))
				then(t, client)
				requireKillAfter(t, host, time.Minute)
			})
		})
	}
}

// The daemon records a stop before it signals, so it can die between the two.
func TestAForcedStopThatTheDaemonDidNotLiveToSendIsCarriedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &fakeHost{}
		table, client := succeed(t, host, record.Process{PID: 7, StartedAt: time.Now(), MaxTime: time.Minute})
		require.NoError(t, table.SetStop(unit, record.Stop{Forced: true}))
		client.Close()
		synctest.Wait()
		require.EqualValues(t, 1, host.kills.Load())
	})
}

func TestAStopWithoutADeadlineLeavesTheTimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &fakeHost{}
		table, _ := succeed(t, host, record.Process{PID: 7, StartedAt: time.Now(), MaxTime: time.Minute})
		require.NoError(t, table.SetStop(unit, record.Stop{}))
		requireKillAfter(t, host, time.Minute)
	})
}

func TestAnAbortEndsAResumedLaunchThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, client := succeed(t, &fakeHost{}, record.Process{Launcher: &record.Launcher{PID: 7}})
		require.NoError(t, client.Abort(t.Context(), unit, "unwanted"))
		outcome, err := table.Outcome(unit)
		require.NoError(t, err)
		require.Equal(t, "discarded", outcome.NotStarted)
	})
}
