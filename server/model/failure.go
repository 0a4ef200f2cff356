package model

import (
	"fmt"
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
)

// CheckTry is one run of a check.
type CheckTry struct {
	Result CheckResult
	// How it went, in words that follow "the check".
	How string
	// Output is a little of what a try that failed has printed, without the task's secrets.
	Output string
}

// CheckFailure is the last try of a check that failed. It is only for people, and is in no update.
type CheckFailure struct {
	At     time.Time `json:"at"`
	How    string    `json:"how"`
	Output string    `json:"output,omitempty"`
}

// WithHealthTry returns the notes after a try of the health check. A failure
// is kept even in the grace period, when it may be why a service never comes up.
func (t *Task) WithHealthTry(now time.Time, try CheckTry, f Framework) Notes {
	notes := t.WithHealth(now, try.Result, try.How, f)
	if t.Checked() && !try.Result.Healthy(t.Spec.GetHealthCheck().GetCheck()) {
		notes.HealthFailure = try.failure(now)
	}
	return notes
}

// WithCheckTry is WithHealthTry for the check that is only passed on.
func (t *Task) WithCheckTry(now time.Time, try CheckTry, f Framework) Notes {
	notes := t.WithCheck(now, try.Result, try.How, f)
	if t.Checked() && !try.Result.Healthy(t.Spec.GetCheck()) {
		notes.CheckFailure = try.failure(now)
	}
	return notes
}

func (try CheckTry) failure(now time.Time) CheckFailure {
	return CheckFailure{At: now, How: strings.ToValidUTF8(fmt.Sprintf("%.300s", try.How), "?"), Output: try.Output}
}

func (f CheckFailure) view() *pb.CheckFailure {
	if f.At.IsZero() {
		return nil
	}
	return &pb.CheckFailure{Time: timestamp(f.At), Message: f.How, Output: f.Output}
}

// SecretValues lists what must not be kept of a check's output: the values of
// the task's secret variables, and the queries of its HTTP checks.
func SecretValues(spec *pb.TaskSpec) (values []string) {
	for _, variable := range secrets(spec) {
		values = append(values, variable.GetValue())
	}
	for _, check := range []*pb.Check{spec.GetCheck(), spec.GetHealthCheck().GetCheck()} {
		if _, query, found := strings.Cut(check.GetHttp().GetPath(), "?"); found {
			values = append(values, query)
		}
	}
	return values
}
