// Package view has the API's messages as taskctl shows them, and does no I/O. The types are
// taskctl's JSON, which programs read: add fields, and never change one.
package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
)

// Status is the part that a task and an update have in common.
type Status struct {
	State       string       `json:"state"`
	Source      string       `json:"source"`
	Reason      string       `json:"reason,omitempty"`
	Message     string       `json:"message,omitempty"`
	ExitCode    *uint32      `json:"exitCode,omitempty"`
	Signal      string       `json:"signal,omitempty"`
	OutOfMemory *outOfMemory `json:"outOfMemory,omitempty"`
	OutOfDisk   *outOfDisk   `json:"outOfDisk,omitempty"`
	Healthy     *bool        `json:"healthy,omitempty"`
	Check       *check       `json:"check,omitempty"`
}

type outOfMemory struct {
	LimitBytes uint64 `json:"limitBytes"`
	PeakBytes  uint64 `json:"peakBytes"`
	OwnLimit   bool   `json:"ownLimit"`
}

type outOfDisk struct {
	LimitBytes uint64 `json:"limitBytes"`
	UsedBytes  uint64 `json:"usedBytes"`
}

type check struct {
	Type       string  `json:"type"`
	ExitCode   *int32  `json:"exitCode,omitempty"`
	StatusCode *uint32 `json:"statusCode,omitempty"`
	Connected  *bool   `json:"connected,omitempty"`
}

// OfStatus converts a status.
func OfStatus(s *pb.Status) Status {
	view := Status{
		State: s.GetState().String(), Source: s.GetSource().String(), Message: s.GetMessage(),
		ExitCode: s.ExitCode, Signal: s.GetSignal().GetName(), Healthy: s.Healthy,
	}
	if s.GetReason() != pb.Reason_REASON_UNSPECIFIED {
		view.Reason = s.GetReason().String()
	}
	if oom := s.GetOutOfMemory(); oom != nil {
		view.OutOfMemory = &outOfMemory{LimitBytes: oom.GetLimitBytes(), PeakBytes: oom.GetPeakBytes(), OwnLimit: oom.GetOwnLimit()}
	}
	if disk := s.GetOutOfDisk(); disk != nil {
		view.OutOfDisk = &outOfDisk{LimitBytes: disk.GetLimitBytes(), UsedBytes: disk.GetUsedBytes()}
	}
	if s.GetCheck() != nil {
		view.Check = &check{Type: word(s.GetCheck().GetType(), "PROBE_TYPE_")}
		switch result := s.GetCheck().GetResult().(type) {
		case *pb.CheckResult_ExitCode:
			view.Check.ExitCode = &result.ExitCode
		case *pb.CheckResult_StatusCode:
			view.Check.StatusCode = &result.StatusCode
		case *pb.CheckResult_Connected:
			view.Check.Connected = &result.Connected
		}
	}
	return view
}

func word(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

// Result is how a task ended, in a word or two.
func (s Status) Result() string {
	switch {
	case s.OutOfMemory != nil:
		return "out of memory"
	case s.OutOfDisk != nil:
		return "out of disk"
	case s.Reason == pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED.String():
		return "out of time"
	case s.ExitCode != nil:
		return fmt.Sprint("exit ", *s.ExitCode)
	case s.Reason == pb.Reason_REASON_CONTAINER_LAUNCH_FAILED.String():
		return "not started"
	default:
		return s.Signal
	}
}

// Health is empty until a health check has a verdict.
func (s Status) Health() string {
	switch {
	case s.Healthy == nil:
		return ""
	case *s.Healthy:
		return "healthy"
	default:
		return "unhealthy"
	}
}

// CheckResult is empty for a task without a check.
func (s Status) CheckResult() string {
	switch c := s.Check; {
	case c == nil:
		return ""
	case c.ExitCode != nil:
		return fmt.Sprint("exit ", *c.ExitCode)
	case c.StatusCode != nil:
		return fmt.Sprint("HTTP ", *c.StatusCode)
	case c.Connected == nil:
		return "no result"
	case *c.Connected:
		return "connected"
	default:
		return "not connected"
	}
}

// Update is a status as a framework gets it.
type Update struct {
	ID          string `json:"id"`
	Framework   string `json:"framework"`
	Incarnation string `json:"incarnation,omitempty"`
	UUID        string `json:"uuid,omitempty"`
	Status
	LatestState string    `json:"latestState"`
	Time        time.Time `json:"time,omitzero"`
}

// OfUpdate converts an update.
func OfUpdate(u *pb.Update) Update {
	view := Update{
		ID: u.GetTaskId(), Framework: u.GetFrameworkId(), Incarnation: u.GetIncarnation(),
		Status: OfStatus(u.GetStatus()), LatestState: u.GetLatestState().String(), Time: Time(u.GetStatus().GetTime()),
	}
	if id, err := uuid.FromBytes(u.GetUuid()); err == nil {
		view.UUID = id.String()
	}
	return view
}

// Time is zero for nil.
func Time(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}
