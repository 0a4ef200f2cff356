//go:build windows

// Package job makes, limits, measures and ends job objects.
//
// taskletd, the keeper and the helpers may all use it.
package job

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/process"
	"tasklet/runtime"
	"tasklet/runtime/wait"
)

// KilledCode is the exit code of a process whose job is terminated.
const KilledCode = 137

// Job is a handle. Closing the last one takes the job's name away, and leaves
// its processes running. By default none of them can break away.
type Job windows.Handle

var (
	kernel32   = windows.NewLazySystemDLL("kernel32.dll")
	createJob  = kernel32.NewProc("CreateJobObjectW")
	openJob    = kernel32.NewProc("OpenJobObjectW")
	memoryInfo = kernel32.NewProc("K32GetProcessMemoryInfo")
)

// Create fails if the name is taken: any user may make a job, and that one would not be ours.
func Create(name string) (Job, error) {
	handle, _, err := createJob.Call(uintptr(unsafe.Pointer(object.Guard())), uintptr(unsafe.Pointer(windows.StringToUTF16Ptr(name))))
	if handle != 0 && !errors.Is(err, windows.ERROR_ALREADY_EXISTS) {
		return Job(handle), nil
	}
	Job(handle).Close()
	return 0, fmt.Errorf("cannot make the job %s: %w", name, err)
}

// NewKillOnClose makes a job without a name, whose processes end when the handle is closed or its holder dies.
func NewKillOnClose() (Job, error) {
	handle, err := windows.CreateJobObject(nil, nil)
	if err == nil {
		err = Job(handle).setFlags(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
	}
	if err != nil {
		Job(handle).Close()
		return 0, fmt.Errorf("cannot make a job: %w", err)
	}
	return Job(handle), nil
}

// KeepOnClose lets the processes of a NewKillOnClose job outlive it.
func (j Job) KeepOnClose() error { return j.setFlags(0) }

// AllowBreakaway is for a job without limits that has a shim. The shim starts a HostProcess container's
// processes outside its own job, in another that ends with the shim.
func (j Job) AllowBreakaway() error { return j.setFlags(windows.JOB_OBJECT_LIMIT_BREAKAWAY_OK) }

func (j Job) setFlags(flags uint32) error {
	var info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	info.BasicLimitInformation.LimitFlags = flags | windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	return set(j, windows.JobObjectExtendedLimitInformation, &info)
}

// Home is the place of a unit's main process. With handles to its job and its
// record, it keeps their names when daemon and keeper are gone.
func (j Job) Home(record windows.Handle) process.Place {
	return process.Place{Jobs: []windows.Handle{windows.Handle(j)}, Kept: []windows.Handle{windows.Handle(j), record}}
}

// Open gives runtime.ErrNotFound for a name that is gone, or that a stranger has taken.
func Open(name string) (Job, error) {
	const assign, setAttributes, ask, terminate = 1, 2, 4, 8
	handle, err := object.Open(openJob, assign|setAttributes|ask|terminate, name)
	return Job(handle), err
}

// Close accepts 0 too.
func (j Job) Close() {
	if j != 0 {
		_ = windows.Close(windows.Handle(j))
	}
}

func set[T any](j Job, class uint32, info *T) error {
	var pin goruntime.Pinner // the address passes through an integer
	defer pin.Unpin()
	pin.Pin(info)
	_, err := windows.SetInformationJobObject(windows.Handle(j), class, uintptr(unsafe.Pointer(info)), uint32(unsafe.Sizeof(*info)))
	return err
}

func query[T any](j Job, class int32) (*T, error) {
	info := new(T)
	var pin goruntime.Pinner
	defer pin.Unpin()
	pin.Pin(info)
	return info, windows.QueryInformationJobObject(windows.Handle(j), class, uintptr(unsafe.Pointer(info)), uint32(unsafe.Sizeof(*info)), nil)
}

// Enforced reports whether this host keeps the limits that it is given.
func Enforced() bool {
	handle, err := windows.CreateJobObject(nil, nil)
	probe := Job(handle)
	defer probe.Close()
	if err != nil || probe.setCaps(runtime.Limits{MemoryLimitBytes: 1 << 30}) != nil {
		return false
	}
	limit, _ := probe.Memory()
	return limit != 0
}

// SetLimits replaces all limits.
func (j Job) SetLimits(limits runtime.Limits) error {
	if err := j.setCaps(limits); err != nil {
		return fmt.Errorf("cannot limit memory or processes: %w", err)
	}
	// A weight is only a share, so a host that has none, as under Remote Desktop's fair sharing, may do without.
	rate := rateOf(limits, CPUs())
	if err := set(j, windows.JobObjectCpuRateControlInformation, &rate); err != nil && limits.MilliCPULimit > 0 {
		return fmt.Errorf("cannot cap the CPU rate: %w; leave the CPU limit out", err)
	}
	return nil
}

func (j Job) setCaps(limits runtime.Limits) error {
	// With no desktop, the dialogue that reports a crash would keep the process forever.
	info := windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION{}
	basic := &info.BasicLimitInformation
	basic.LimitFlags = windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	if info.JobMemoryLimit = uintptr(limits.MemoryLimitBytes); info.JobMemoryLimit > 0 {
		basic.LimitFlags |= windows.JOB_OBJECT_LIMIT_JOB_MEMORY
	}
	if basic.ActiveProcessLimit = uint32(limits.Processes); basic.ActiveProcessLimit > 0 {
		basic.LimitFlags |= windows.JOB_OBJECT_LIMIT_ACTIVE_PROCESS
	}
	return set(j, windows.JobObjectExtendedLimitInformation, &info)
}

type cpuRate struct{ flags, value uint32 }

// rateOf gives a cap or else a weight: a job cannot have both. One CPU has the weight of a job with none.
func rateOf(limits runtime.Limits, cpus int) cpuRate {
	const enable, weighted, hardCap = 1, 2, 4
	switch {
	case limits.MilliCPULimit > 0:
		return cpuRate{enable | hardCap, uint32(Share(limits.MilliCPULimit, cpus))}
	case limits.MilliCPURequest > 0:
		return cpuRate{enable | weighted, uint32(min(max(limits.MilliCPURequest/200, 1), 9))}
	default:
		return cpuRate{}
	}
}

// CPUs counts those of all processor groups. Go counts only those of one group, which has at most 64.
// The call gives 0 if it fails.
func CPUs() int {
	return max(int(windows.GetActiveProcessorCount(windows.ALL_PROCESSOR_GROUPS)), goruntime.NumCPU())
}

// Share converts thousandths of a CPU to Windows's ten-thousandths of the whole machine.
func Share(milliCPUs int64, cpus int) int64 { return min(max(milliCPUs*10/int64(cpus), 1), 10_000) }

// Memory returns the limit on committed memory, or 0, and the most there has been.
func (j Job) Memory() (limit, peak uint64) {
	if j == 0 { // which Windows would take for the caller's own job
		return 0, 0
	}
	info, _ := query[windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION](j, windows.JobObjectExtendedLimitInformation)
	if info.BasicLimitInformation.LimitFlags&windows.JOB_OBJECT_LIMIT_JOB_MEMORY != 0 {
		limit = uint64(info.JobMemoryLimit)
	}
	return limit, uint64(info.PeakJobMemoryUsed)
}

// Notify has the job's messages sent to a completion port, in place of an earlier one.
func (j Job) Notify(port windows.Handle, key uintptr) error {
	type association struct {
		key  uintptr
		port windows.Handle
	}
	_ = set(j, windows.JobObjectAssociateCompletionPortInformation, &association{})
	return set(j, windows.JobObjectAssociateCompletionPortInformation, &association{key, port})
}

type accounting struct {
	user, kernel, _, _                int64 // in 100 ns
	pageFaults, _, activeProcesses, _ uint32
}

// Populated reports whether any process is left.
func (j Job) Populated() (bool, error) {
	info, err := query[accounting](j, windows.JobObjectBasicAccountingInformation)
	return info.activeProcesses > 0, err
}

// Stats counts memory as Windows limits it: what is committed.
func (j Job) Stats() (runtime.Stats, error) {
	const tick, mostListed = 100 * time.Nanosecond, 4096
	info, err := query[accounting](j, windows.JobObjectBasicAccountingInformation)
	stats := runtime.Stats{
		CPUTime: time.Duration(info.user+info.kernel) * tick, CPUUserTime: time.Duration(info.user) * tick, CPUSystemTime: time.Duration(info.kernel) * tick,
		PageFaults: uint64(info.pageFaults), Processes: uint64(info.activeProcesses),
	}
	_, stats.MemoryPeakBytes = j.Memory()
	members, _ := query[struct {
		_, listed uint32
		pids      [mostListed]uintptr
	}](j, windows.JobObjectBasicProcessIdList)
	for _, pid := range members.pids[:min(members.listed, mostListed)] {
		member, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(pid))
		if err != nil {
			continue // it has just ended
		}
		var counters struct {
			size, _                                 uint32
			_, workingSet, _, _, _, _, committed, _ uintptr
		}
		_, _, _ = memoryInfo.Call(uintptr(member), uintptr(unsafe.Pointer(&counters)), unsafe.Sizeof(counters))
		_ = windows.Close(member)
		stats.MemoryBytes += uint64(counters.committed)
		stats.WorkingSetBytes += uint64(counters.workingSet)
	}
	return stats, err
}

// Terminate begins to end every process.
func (j Job) Terminate() error { return windows.TerminateJobObject(windows.Handle(j), KilledCode) }

// Kill returns when no process is left.
func (j Job) Kill(ctx context.Context) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if populated, err := j.Populated(); !populated {
			return err
		}
		if err := j.Terminate(); err != nil {
			return err
		}
		if !wait.Sleep(ctx, pause) {
			return fmt.Errorf("processes of a terminated job have not ended: %w", ctx.Err())
		}
	}
}
