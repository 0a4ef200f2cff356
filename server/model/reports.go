package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
)

// Report is an update of a running task's checks, or of a refused change to its resources. Each has all that is known,
// so any but the newest can be left out.
type Report struct {
	Step Step      `json:"step"`
	At   time.Time `json:"at"`
	// OfHealth says which of the two checks gave rise to it.
	OfHealth bool `json:"ofHealth,omitempty"`
	// OfUpdate is true if neither did.
	OfUpdate bool   `json:"ofUpdate,omitempty"`
	Message  string `json:"message,omitempty"`

	// Healthy is nil before the first verdict. Failures are those in a row.
	Healthy  *bool       `json:"healthy,omitempty"`
	Failures int         `json:"failures,omitempty"`
	Check    CheckResult `json:"check,omitzero"`
}

// lastReport is empty if there is none.
func (n Notes) lastReport() Report {
	if len(n.Reports) == 0 {
		return Report{Step: stepReports}
	}
	return n.Reports[len(n.Reports)-1]
}

// Checked reports whether the task's checks are to run now.
func (t *Task) Checked() bool {
	return (t.Spec.GetHealthCheck() != nil || t.Spec.GetCheck() != nil) && t.Step().phase() == StepRunning
}

// WithCheck returns the notes after a run of the check, of which why tells.
func (t *Task) WithCheck(now time.Time, result CheckResult, why string, f Framework) Notes {
	report := t.Notes.lastReport()
	if !t.Checked() || report.Check == result {
		return t.Notes
	}
	report.OfHealth = false
	report.OfUpdate = false
	report.Check = result
	return t.withReport(report, now, "the check "+why, f)
}

// WithHealth is WithCheck for the health check. The failure that reaches the
// limit and the kill are one write, so no crash comes between them.
func (t *Task) WithHealth(now time.Time, result CheckResult, why string, f Framework) Notes {
	health := t.Spec.GetHealthCheck()
	report := t.Notes.lastReport()
	healthy := result.Healthy(health.GetCheck())
	switch graceEnds := t.StartedAt.Add(durationOr(health.GetGracePeriod(), defaultHealthGrace)); {
	case !t.Checked(),
		healthy && report.Healthy != nil && *report.Healthy,
		!healthy && report.Healthy == nil && now.Before(graceEnds):
		return t.Notes
	case healthy:
		report.Failures = 0
	default:
		report.Failures++
	}
	report.OfHealth = true
	report.OfUpdate = false
	report.Healthy = &healthy
	notes := t.withReport(report, now, "the health check "+why, f)
	notes.Proven = notes.Proven || healthy && t.OnTrial()
	limit := uint32(defaultFailures)
	// A trial must come to a verdict, even with a health check that is never to kill.
	if health.GetConsecutiveFailures() > 0 || health.ConsecutiveFailures != nil && !t.OnTrial() {
		limit = health.GetConsecutiveFailures()
	}
	if limit > 0 && report.Failures >= int(limit) {
		notes.Kill = t.WithKill(now, nil, KillUnhealthy, f).Kill
		notes.Kill.Detail = fmt.Sprintf("%d failures in a row; the last time %s", report.Failures, notes.lastReport().Message)
	}
	return notes
}

// withReport makes room by forgetting the oldest or, if that is still owed to
// the framework, the newest.
func (t *Task) withReport(report Report, now time.Time, message string, f Framework) Notes {
	report.Step++
	report.At = now
	report.Message = strings.ToValidUTF8(fmt.Sprintf("%.300s", message), "?")
	notes := t.Notes
	kept := notes.Reports
	if len(kept) >= MaxReports && f.Acknowledges() && notes.Acked.precedes(kept[0].Step) {
		kept = kept[:len(kept)-1]
	} else if len(kept) >= MaxReports {
		kept = kept[1:]
	}
	notes.Reports = append(slices.Clone(kept), report)
	return notes
}

func (r Report) status() *pb.Status {
	status := &pb.Status{
		State: pb.TaskState_TASK_RUNNING, Source: pb.Source_SOURCE_EXECUTOR, Reason: pb.Reason_REASON_TASK_CHECK_STATUS_UPDATED,
		Message: r.Message, Time: timestamp(r.At),
	}
	if r.OfUpdate {
		status.Source = pb.Source_SOURCE_AGENT
		status.Reason = pb.Reason_REASON_CONTAINER_UPDATE_FAILED
	} else if r.OfHealth {
		status.Reason = pb.Reason_REASON_TASK_HEALTH_CHECK_STATUS_UPDATED
	}
	return status
}
