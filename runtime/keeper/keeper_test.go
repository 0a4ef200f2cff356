package keeper

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/keeperapi"
	"tasklet/runtime/record"
)

// fakeHost stands in for the OS in orders of events that real processes cannot be held to.
type fakeHost struct {
	runs, discards, kills atomic.Int32
	exited                atomic.Bool
	// hanging, if set, is told of a launch that then hangs until it is discarded.
	hanging chan struct{}
}

type fakeLauncher struct {
	host      *fakeHost
	discarded chan struct{}
}

func (h *fakeHost) NewLauncher() (Launcher, error)                              { return fakeLauncher{h, make(chan struct{})}, nil }
func (*fakeHost) Watch(runtime.ID, record.Process, func(runtime.Outcome)) error { return nil }
func (*fakeHost) Upgrade(program string) error                                  { return errors.New("no " + program) }
func (fakeLauncher) Ready() (int, error)                                        { return 7, nil }

func (l fakeLauncher) Discard() {
	l.host.discards.Add(1)
	close(l.discarded)
}

func (l fakeLauncher) Run(_ runtime.ID, _ json.RawMessage, claim func(record.Process) error) (record.Process, error) {
	p := record.Process{PID: 7}
	err := claim(p)
	if l.host.hanging != nil {
		l.host.hanging <- struct{}{}
		<-l.discarded
		return p, errors.New("discarded")
	}
	l.host.runs.Add(1)
	return p, err
}

const unit runtime.ID = "0123456789abcdef01234567"

func serve(t *testing.T, host *fakeHost) (record.Table, net.Conn) {
	table := record.Table{Store: record.NewMemory(nil)}
	require.NoError(t, table.Create(runtime.Definition{ID: unit, Kind: runtime.KindTask}, ""))
	k, err := New(table.Store, host)
	require.NoError(t, err)
	ours, theirs := net.Pipe()
	go k.Serve(theirs)
	t.Cleanup(func() { _ = ours.Close() })
	return table, ours
}

func connect(t *testing.T, host *fakeHost) (record.Table, *keeperapi.Client) {
	table, conn := serve(t, host)
	return table, keeperapi.NewClient(conn, func(runtime.ID) {})
}

func TestASecondStartRunsNothing(t *testing.T) {
	host := &fakeHost{}
	_, c := connect(t, host)
	for range 2 {
		require.NoError(t, c.Start(t.Context(), unit, nil, 0))
	}
	require.EqualValues(t, 1, host.runs.Load())
}

func TestAStartThatComesAfterAnAbortRunsNothing(t *testing.T) {
	host := &fakeHost{}
	table, c := connect(t, host)
	require.NoError(t, c.Abort(t.Context(), unit, "unwanted"))
	require.NoError(t, c.Start(t.Context(), unit, nil, 0))
	require.Zero(t, host.runs.Load())
	outcome, err := table.Outcome(unit)
	require.NoError(t, err)
	require.Equal(t, "unwanted", outcome.NotStarted)
}

func TestOnlyTheReservedLauncherIsUsed(t *testing.T) {
	host := &fakeHost{}
	_, c := connect(t, host)
	pid, err := c.Reserve(t.Context(), unit)
	require.NoError(t, err)
	require.NoError(t, c.Start(t.Context(), unit, nil, pid+1))
	require.Zero(t, host.runs.Load())
}

// A daemon that gives up on a reservation sends an abort, which may overtake it.
func TestAReservationThatComesAfterAnAbortKeepsNoLauncher(t *testing.T) {
	host := &fakeHost{}
	table, c := connect(t, host)
	require.NoError(t, c.Abort(t.Context(), unit, "unwanted"))
	_, err := c.Reserve(t.Context(), unit)
	require.ErrorContains(t, err, "has ended")
	require.NoError(t, table.Store.Remove(unit))
	_, err = c.Reserve(t.Context(), unit)
	require.Error(t, err)
	require.EqualValues(t, 2, host.discards.Load())
}

func TestAnAbortEndsALaunchThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &fakeHost{hanging: make(chan struct{})}
		table, c := connect(t, host)
		started := make(chan error)
		go func() { started <- c.Start(t.Context(), unit, nil, 0) }()
		<-host.hanging
		_, err := c.Hello(t.Context())
		require.NoError(t, err)
		require.NoError(t, c.Abort(t.Context(), unit, "unwanted"))
		require.NoError(t, <-started)
		outcome, err := table.Outcome(unit)
		require.NoError(t, err)
		require.NotEmpty(t, outcome.NotStarted)
	})
}

// Every later daemon upgrades a keeper with these very lines.
func TestHelloAndUpgradeNeverChange(t *testing.T) {
	_, conn := serve(t, &fakeHost{})
	replies := bufio.NewScanner(conn)
	for request, want := range map[string]string{
		`{"seq":1,"op":"hello","later":true}`:     fmt.Sprintf(`{"seq":1,"version":%d}`, keeperapi.ProtocolVersion),
		`{"seq":2,"op":"upgrade","program":"/k"}`: `{"seq":2,"error":"no /k"}`,
	} {
		_, err := fmt.Fprintln(conn, request)
		require.NoError(t, err)
		require.True(t, replies.Scan())
		require.JSONEq(t, want, replies.Text())
	}
}

func (*fakeHost) FlushExit(runtime.ID)           {}
func (h *fakeHost) Killable(record.Process) bool { return !h.exited.Load() }
func (h *fakeHost) Kill(record.Process)          { h.kills.Add(1) }

func (h *fakeHost) Resume(_ runtime.ID, claim record.Process) Launch {
	return fakeLaunch{fakeLauncher{h, make(chan struct{})}, claim}
}

// fakeLaunch hangs until it is discarded.
type fakeLaunch struct {
	fakeLauncher
	claim record.Process
}

func (l fakeLaunch) Wait() (record.Process, error) {
	<-l.discarded
	return l.claim, errors.New("discarded")
}
