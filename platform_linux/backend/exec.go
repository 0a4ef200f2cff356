//go:build linux

package backend

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"tasklet/platform_linux/backend/internal/dynamicuser"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// Exec implements runtime.Sessions.
func (b *Backend) Exec(ctx context.Context, id runtime.ID, launch runtime.Launch, streams runtime.Streams) (int, error) {
	rec, err := b.readAlive(ctx, id)
	if err != nil {
		return 0, err
	}
	if b.sharesOOMCount(rec) {
		defer b.noteExec(rec)()
	}
	plan, err := b.planExec(rec, launch, streams.Terminal, streams.Size)
	if err != nil {
		return 0, b.unlessEnded(ctx, id, err)
	}
	code, err := b.sessions.helpers.Run(ctx, plan, streams)
	return code, b.unlessEnded(ctx, id, err)
}

// unlessEnded blames an error on the end of the unit, if that has come.
func (b *Backend) unlessEnded(ctx context.Context, id runtime.ID, err error) error {
	if err != nil && ctx.Err() == nil && !b.stillAlive(id) {
		return runtime.ErrNotRunning
	}
	return err
}

// planExec says what the helper of an exec is to run.
func (b *Backend) planExec(rec record.Record, launch runtime.Launch, terminal bool, size runtime.TerminalSize) (plan sessionapi.Plan, err error) {
	plan = sessionapi.Plan{Terminal: terminal, Size: size}
	if rec.Container() != nil {
		plan.Container, err = b.asContainer(rec).PlanExec(launch, terminal, size)
	} else {
		plan.Host, err = b.planHostExec(rec, launch, terminal)
	}
	return plan, err
}

func (b *Backend) planHostExec(rec record.Record, launch runtime.Launch, terminal bool) (_ *launchapi.Plan, err error) {
	plan := launchapi.Plan{Workload: rec.Workload, Dir: launch.Sandbox, OOMScore: proc.MaxOOMScore, Terminal: terminal}
	if err := b.planCommand(&plan, launch, terminal); err != nil {
		return nil, runtime.Refuse("%w", err)
	}
	if err := planSettings(&plan, launch, 0); err != nil {
		return nil, err
	}
	if launch.DynamicUser != 0 {
		plan.Replace = dynamicuser.AccountFiles(b.containers.AccountsDir(rec.ID))
	}
	plan.Entry.Move, err = b.execCgroups(rec)
	return &plan, err
}

// execCgroups is where an exec goes in a unit without an image.
//
// On cgroup v1 that is a memory cgroup of its own, beneath the unit's. It is
// within the unit's limit there, but v1 counts an OOM kill only in the victim's
// own cgroup, so the keeper never takes an exec's for the unit's.
func (b *Backend) execCgroups(rec record.Record) ([]string, error) {
	if rec.Workload == "" {
		return nil, nil
	}
	group := b.cgroups.Find(rec.Workload)
	dirs := group.Beside(rec.PID)
	if group.Unified {
		return dirs, nil
	}
	own := filepath.Join(group.Memory, "exec")
	if err := os.Mkdir(own, 0o755); err != nil && !os.IsExist(err) {
		return nil, err
	}
	return append(slices.DeleteFunc(dirs, func(dir string) bool { return dir == group.Memory }), own), nil
}

// sharesOOMCount reports whether an OOM kill in an exec would end the unit,
// unless it is noted. Cgroup v2 cannot count a cgroup's processes apart from those
// of its children, and an OCI runtime puts an exec in the container's own cgroup.
func (b *Backend) sharesOOMCount(rec record.Record) bool {
	if c := rec.Container(); c != nil {
		return !c.MainOnly
	}
	return rec.Workload != "" && b.cgroups.Unified
}

// execCounts has the number of execs that are running in each unit.
type execCounts struct {
	// mu is held while a record is written, which is a write to the kernel's memory and waits for nothing.
	mu     sync.Mutex
	byUnit map[runtime.ID]int
}

// noteExec keeps the unit's record.Execs true from now until ended is called.
func (b *Backend) noteExec(rec record.Record) (ended func()) {
	b.countExecs(rec, +1)
	return func() { b.countExecs(rec, -1) }
}

// noteExecUntil is noteExec for an exec that outlives its caller.
func (b *Backend) noteExecUntil(rec record.Record, over <-chan struct{}) {
	if !b.sharesOOMCount(rec) {
		return
	}
	ended := b.noteExec(rec)
	go func() {
		<-over
		ended()
	}()
}

// countExecs with a change of 0 closes the account of execs that an earlier daemon left open.
func (b *Backend) countExecs(rec record.Record, change int) {
	b.execs.mu.Lock()
	defer b.execs.mu.Unlock()
	running := b.execs.byUnit[rec.ID] + change
	b.execs.byUnit[rec.ID] = running
	if running == 0 {
		delete(b.execs.byUnit, rec.ID)
	}
	execs := b.table.Execs(rec.ID)
	if execs.Running == (running > 0) {
		return
	}
	kills := cgroup.CountsOOM(b.cgroups.Find(rec.Workload), rec.Container()).OOMKills()
	if running > 0 {
		execs = execs.Begin(kills)
	} else {
		execs = execs.End(kills, time.Now())
	}
	if err := b.table.SetExecs(rec.ID, execs); err != nil {
		slog.Debug("cannot note an exec", "unit", rec.ID, "error", err)
	}
}
