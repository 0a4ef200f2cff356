package model

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/resources"
)

// Allocation is a task's requests and limits.
type Allocation struct {
	Request resources.List
	Limits  *pb.Limits
}

// Allocation is as it is now. That of an executor has its tasks' requests too, since they run in its workload.
func (t *Task) Allocation() Allocation {
	if t.External.HasTasks {
		return Allocation{Request: resources.Add(t.Request, t.External.Assigned), Limits: t.Spec.GetLimits()}
	}
	if t.Notes.Allocation != nil {
		return *t.Notes.Allocation
	}
	return Allocation{Request: t.Request, Limits: t.Spec.GetLimits()}
}

// WithUpdate returns the notes before the OS is given a new allocation.
func (t *Task) WithUpdate(next Allocation) Notes {
	notes := t.Notes
	notes.Previous = cmp.Or(notes.Previous, new(t.Allocation()))
	notes.Allocation = &next
	return notes
}

// WithUpdateTaken returns the notes after the OS has taken the allocation.
func (t *Task) WithUpdateTaken() Notes {
	notes := t.Notes
	notes.Previous = nil
	return notes
}

// WithUpdateUndone returns the notes after the OS has refused the allocation.
func (t *Task) WithUpdateUndone() Notes {
	notes := t.Notes
	notes.Allocation = cmp.Or(notes.Previous, notes.Allocation)
	notes.Previous = nil
	return notes
}

// WithUpdateGivenUp is WithUpdateUndone where no caller is left to hear of it, so the task's framework is told.
func (t *Task) WithUpdateGivenUp(now time.Time, refusal error, f Framework) Notes {
	notes := t.WithUpdateUndone()
	if t.Step().phase() != StepRunning {
		return notes
	}
	message := "the update of its resources was undone, because the OS refused it: "
	if t.Notes.Previous == nil {
		message = "its limits may not be in force, because the OS refused them: "
	}
	report := t.Notes.lastReport()
	report.OfUpdate = true
	notes.Reports = t.withReport(report, now, message+refusal.Error(), f).Reports
	return notes
}

// Changed returns the task's allocation after an update.
func (t *Task) Changed(req *pb.UpdateTaskResourcesRequest, f Framework) (Allocation, error) {
	switch {
	case t.Framework == CRIFramework:
		return Allocation{}, status.Error(codes.FailedPrecondition, "a CRI container's resources are the kubelet's; change its pod, or use `crictl update`")
	case t.Spec.GetMesos() != nil:
		return Allocation{}, ErrFixedByMesos
	case t.Step().phase() != StepRunning || t.Superseded || t.Unreadable():
		return Allocation{}, status.Errorf(codes.FailedPrecondition, "the task %q is %v; only a running task can be updated", t.Spec.GetId(), t.Status().GetState())
	}
	old := t.Allocation()
	kept := slices.DeleteFunc(old.Request.Proto(), func(r *pb.Resource) bool {
		return slices.ContainsFunc(req.GetResources(), func(given *pb.Resource) bool { return given.GetName() == r.GetName() })
	})
	next := Allocation{Limits: old.Limits}
	if req.GetLimits() != nil {
		next.Limits = &pb.Limits{}
		proto.Merge(next.Limits, old.Limits)
		proto.Merge(next.Limits, req.GetLimits())
	}
	var err error
	if next.Request, err = resources.FromProto(append(kept, req.GetResources()...)); err == nil {
		err = checkLimits(next.Limits, next.Request)
	}
	if err != nil {
		return next, invalid("%v", err)
	} else if size := proto.Size(next.spec()); size > MaxAllocationBytes {
		return next, invalid("the resources are %d bytes, over the limit of %d for an update", size, MaxAllocationBytes)
	}
	return next, f.checkGPUs(next.Request.Minus(old.Request))
}

// Runtime gives the limits that the OS enforces.
func (a Allocation) Runtime() runtime.Limits {
	given := cmp.Or(a.Limits, &pb.Limits{})
	// Infinity, which is all that fails here, gives 0: no cap.
	cpus, _ := resources.ToMilli(given.GetCpus())
	return runtime.Limits{
		MilliCPURequest:    int64(a.Request.Get(resources.CPUs).Scalar),
		MilliCPULimit:      int64(cpus),
		MemoryRequestBytes: a.Request.Get(resources.Mem).Scalar.Bytes(),
		MemoryLimitBytes:   a.limitBytes(resources.Mem, given.Mem),
		Processes:          int64(given.GetProcesses()),
	}
}

// DiskBytes is the disk limit, or 0.
func (a Allocation) DiskBytes() int64 {
	if a.Limits == nil {
		return a.limitBytes(resources.Disk, nil)
	}
	return a.limitBytes(resources.Disk, a.Limits.Disk)
}

func (a Allocation) limitBytes(name string, given *float64) int64 {
	limit := a.Request.Get(name).Scalar
	if given != nil {
		limit, _ = resources.ToMilli(*given)
	}
	return limit.Bytes()
}

func (a Allocation) spec() *pb.TaskSpec {
	return &pb.TaskSpec{Resources: a.Request.Proto(), Limits: a.Limits}
}

// MarshalJSON gives a TaskSpec in protobuf's wire format, as JSON has no infinity.
func (a Allocation) MarshalJSON() ([]byte, error) {
	wire, err := proto.Marshal(a.spec())
	if err != nil {
		return nil, err
	}
	return json.Marshal(wire)
}

// UnmarshalJSON reads what MarshalJSON gives.
func (a *Allocation) UnmarshalJSON(text []byte) (err error) {
	var wire []byte
	var spec pb.TaskSpec
	if err := json.Unmarshal(text, &wire); err != nil {
		return err
	} else if err := proto.Unmarshal(wire, &spec); err != nil {
		return err
	}
	a.Limits = spec.GetLimits()
	a.Request, err = resources.FromProto(spec.GetResources())
	return err
}
