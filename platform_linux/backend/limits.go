//go:build linux

package backend

import (
	"context"
	"errors"
	"math"

	"tasklet/platform_linux/backend/internal/cgroupstats"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/runtime"
)

// ProcessLimit is for a task that has none of its own. At most one field is
// set, and with neither there is no limit.
type ProcessLimit struct {
	Count int64
	// Share is a part of what the kernel, and the cgroups around the tasks, allow.
	Share float64
}

// withDefaults leaves a CRI container as it is, since its pod's limits are the kubelet's to set.
func (b *Backend) withDefaults(limits runtime.Limits) runtime.Limits {
	if b.cgroups == nil || limits.Cgroup != nil || limits.Processes > 0 {
		return limits
	}
	limits.Processes = b.processLimit.Count
	if share := b.processLimit.Share; share > 0 {
		limits.Processes = int64(math.Ceil(share * float64(b.cgroups.MostProcesses())))
	}
	return limits
}

// Update implements runtime.Runtime.
func (b *Backend) Update(ctx context.Context, id runtime.ID, limits runtime.Limits) error {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil {
		return err
	}
	limits = b.withDefaults(limits)
	if err = b.driver.Update(ctx, rec.Workload, limits); err == nil && rec.Container() != nil {
		err = b.asContainer(rec).Update(ctx, limits)
		b.cgroups.Find(rec.Workload).Thaw()
	}
	if err != nil || limits.Cgroup != nil {
		return err
	}
	return b.UpdateOOMScore(ctx, id, limits)
}

// oomScore is the oom_score_adj of a task that uses so many bytes.
//
// The kernel kills the process whose memory, plus that many thousandths of all
// the memory that ran out, is greatest. A task that cannot pass its request gets
// 0, and so never comes to more than all the memory. A task with no request, or
// beyond it, gets 1000, and so always does. One that is within its request gets
// 1000 less the request's share, so that a process of it joins the latter the
// moment that it outgrows the request, with no help from us.
func (b *Backend) oomScore(limits runtime.Limits, usedBytes uint64) int {
	request := uint64(limits.MemoryRequestBytes)
	switch {
	case limits.Cgroup != nil: // A CRI container's score is the kubelet's to give.
		return 0
	case request == 0:
		return proc.MaxOOMScore
	case !limits.MayExceedMemoryRequest():
		return 0
	case usedBytes > request:
		return proc.MaxOOMScore
	}
	all := b.info.MemoryBytes
	if b.cgroups != nil {
		all = min(all, b.cgroups.MostMemory())
	}
	share := math.Ceil(proc.MaxOOMScore * float64(request) / float64(all))
	return max(proc.MaxOOMScore-int(share), 0)
}

// UpdateOOMScore implements runtime.Runtime. The kernel weighs each process
// alone, so it cannot see that a task of many small ones is beyond its request.
func (b *Backend) UpdateOOMScore(ctx context.Context, id runtime.ID, limits runtime.Limits) error {
	rec, err := b.ReadRunning(ctx, id)
	if err != nil || rec.Workload == "" {
		return err
	}
	group := b.cgroups.Find(rec.Workload)
	used, err := cgroupstats.WorkingSet(group)
	if cgroup.Gone(err) {
		return runtime.ErrNotRunning
	} else if err != nil {
		return err
	}
	wanted := b.oomScore(limits, used)
	old, known := proc.OOMScore(rec.PID)
	if !known || old == wanted {
		return nil
	}
	pids, err := group.Procs()
	for _, pid := range pids {
		// A process with another score is an exec, or has chosen its own.
		if score, known := proc.OOMScore(pid); known && score == old {
			err = errors.Join(err, proc.SetOOMScore(pid, wanted))
		}
	}
	return err
}
