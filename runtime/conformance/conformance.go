// Package conformance is the suite that every runtime.Runtime passes.
package conformance

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
)

// Subject is a fresh instance of a backend.
type Subject struct {
	// Open opens the instance, as a daemon that starts does.
	Open func() runtime.Runtime
	// Dir is for sandboxes.
	Dir        string
	KillKeeper func()
	Alive      func(pid int) bool
	// RecordsOutliveKeeper is true if the OS holds the records.
	RecordsOutliveKeeper bool
	// StatusOutlivesKeeper is true if the OS tells a process's exit status to
	// others than its parent.
	StatusOutlivesKeeper bool
	// RecordsEndWithTask is true if, with no daemon or keeper, only its task keeps a record in being.
	RecordsEndWithTask bool
	// Skips gives, for a case that this OS cannot pass, the reason.
	Skips map[string]string
}

// Run runs the suite. If the subject runs real processes, the test program must call Puppet.
func Run(t *testing.T, newSubject func(*testing.T) Subject) {
	for _, cases := range []map[string]func(*bed){recordCases, processCases, limitCases, crashCases, sessionCases, consoleCases, sandboxCases} {
		for name, run := range cases {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				b := &bed{T: t, Subject: newSubject(t), ctx: ctx}
				if reason := b.Skips[name]; reason != "" {
					t.Skip(reason)
				}
				b.rt = b.Open()
				defer func() { require.NoError(t, b.rt.Close()) }()
				run(b)
			})
		}
	}
}

const patience = 3 * time.Minute

// bed is one test's view of its subject.
type bed struct {
	*testing.T
	Subject
	ctx context.Context
	rt  runtime.Runtime
}

// restart calls meanwhile with no runtime open.
func (b *bed) restart(meanwhile func()) {
	require.NoError(b, b.rt.Close())
	meanwhile()
	b.rt = b.Open()
}

func (b *bed) needLimits() {
	if !b.rt.Info().EnforcesLimits {
		b.Skip("limits are not enforced here")
	}
}

func (b *bed) create() runtime.ID {
	id := runtime.NewID()
	parent := runtime.HashID(runtime.KindFramework, "suite")
	require.NoError(b, b.rt.Create(b.ctx, runtime.Definition{ID: id, Kind: runtime.KindTask, Parent: parent, Spec: []byte("spec")}))
	return id
}

func (b *bed) launch(id runtime.ID, limits runtime.Limits, steps ...string) runtime.Launch {
	self, err := os.Executable()
	require.NoError(b, err)
	return runtime.Launch{
		Description: b.Name(), ParentDescription: "the conformance suite",
		Program: self, Argv: append([]string{self, PuppetFlag}, steps...), Sandbox: b.path(id), Limits: limits,
	}
}

func (b *bed) run(steps ...string) runtime.ID { return b.runWithin(runtime.Limits{}, steps...) }

func (b *bed) runWithin(limits runtime.Limits, steps ...string) runtime.ID {
	id := b.create()
	require.NoError(b, b.rt.Start(b.ctx, id, b.launch(id, limits, steps...)))
	return id
}

func (b *bed) path(id runtime.ID, file ...string) string {
	return filepath.Join(b.Dir, string(id), filepath.Join(file...))
}

func (b *bed) output(id runtime.ID, file string) string {
	text, err := os.ReadFile(b.path(id, file))
	require.NoError(b, err)
	return string(text)
}

// release lets a puppet past "await go".
func (b *bed) release(id runtime.ID) { require.NoError(b, os.WriteFile(b.path(id, "go"), nil, 0o644)) }

func (b *bed) until(what string, done func() bool) {
	b.Helper()
	for !done() {
		require.NoError(b, b.ctx.Err(), "waiting until %s", what)
		time.Sleep(10 * time.Millisecond)
	}
}

func (b *bed) awaitOutput(id runtime.ID, text string) {
	b.until("it prints "+text, func() bool { return strings.Contains(b.output(id, runtime.Stdout), text) })
}

func (b *bed) childOf(id runtime.ID) int {
	b.awaitOutput(id, "\n")
	pid, err := strconv.Atoi(strings.Fields(b.output(id, runtime.Stdout))[1])
	require.NoError(b, err)
	return pid
}

func (b *bed) awaitDeath(pids ...int) {
	b.until("the process is dead", func() bool { return !slices.ContainsFunc(pids, b.Alive) })
}

func (b *bed) inspect(id runtime.ID) runtime.Unit {
	unit, err := runtime.InspectAndAdopt(b.ctx, b.rt, id)
	require.NoError(b, err)
	return unit
}

func (b *bed) list() []runtime.Unit {
	units, err := runtime.ListAndAdopt(b.ctx, b.rt)
	require.NoError(b, err)
	return units
}

func (b *bed) listed(id runtime.ID) runtime.Unit {
	units := b.list()
	i := slices.IndexFunc(units, func(u runtime.Unit) bool { return u.ID == id })
	require.GreaterOrEqual(b, i, 0, "the unit is not listed")
	return units[i]
}

func (b *bed) outcome(id runtime.ID) runtime.Outcome {
	b.until("the unit has exited", func() bool { return b.inspect(id).Phase() == runtime.Exited })
	return *b.inspect(id).Outcome
}

func (b *bed) stats(id runtime.ID) runtime.Stats {
	stats, err := b.rt.Stats(b.ctx, id)
	require.NoError(b, err)
	return stats
}
