package model

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/redact"
)

// Mesos's defaults.
const (
	defaultDelay       = 15 * time.Second
	defaultInterval    = 10 * time.Second
	defaultTimeout     = 20 * time.Second
	defaultHealthGrace = 10 * time.Second
	defaultFailures    = 3
)

// Schedule is when a check runs. A zero Timeout means none.
type Schedule struct{ Delay, Interval, Timeout time.Duration }

// ScheduleOf fills in the defaults.
func ScheduleOf(c *pb.Check) Schedule {
	return Schedule{
		Delay:    durationOr(c.GetDelay(), defaultDelay),
		Interval: max(durationOr(c.GetInterval(), defaultInterval), MinCheckInterval),
		Timeout:  durationOr(c.GetTimeout(), defaultTimeout),
	}
}

func durationOr(given *durationpb.Duration, otherwise time.Duration) time.Duration {
	if given == nil {
		return otherwise
	}
	return given.AsDuration()
}

func checkChecks(spec *pb.TaskSpec) error {
	if health := spec.GetHealthCheck(); health != nil {
		if err := checkProbe("health check", health.GetCheck(), health.GetGracePeriod()); err != nil {
			return err
		}
	}
	if spec.GetCheck() == nil {
		return nil
	}
	return checkProbe("check", spec.GetCheck(), nil)
}

func checkProbe(what string, c *pb.Check, grace *durationpb.Duration) error {
	negative := func(d *durationpb.Duration) bool { return d.AsDuration() < 0 }
	port := cmp.Or(c.GetHttp().GetPort(), c.GetTcp().GetPort())
	path := cmp.Or(c.GetHttp().GetPath(), "/")
	_, pathErr := url.ParseRequestURI(path)
	switch {
	case c.GetProbe() == nil:
		return invalid("the %s has no probe; give it a command, http or tcp", what)
	case slices.ContainsFunc([]*durationpb.Duration{c.GetDelay(), c.GetInterval(), c.GetTimeout(), grace}, negative):
		return invalid("the %s has a negative time", what)
	case c.GetCommand() != nil:
		return CheckExecCommand(what, c.GetCommand())
	case port == 0 || port > math.MaxUint16:
		return invalid("the %s needs a port from 1 to 65535, not %d", what, port)
	case !strings.HasPrefix(path, "/") || pathErr != nil:
		return invalid(`the path %.200q of the %s must begin with "/", and be escaped as in a URL`, redact.URL(path), what)
	}
	return nil
}

// CheckResult is how one run of a probe went.
type CheckResult struct {
	// Answered is false after a timeout, or if the probe could not be made.
	Answered bool `json:"answered,omitempty"`
	// Code is an exit code or an HTTP status, or Connected.
	Code int `json:"code,omitempty"`
}

// Connected is the Code of a TCP probe that succeeded.
const Connected = 1

// Healthy judges a run of c.
func (r CheckResult) Healthy(c *pb.Check) bool {
	const firstGood, firstBad = 200, 400
	switch {
	case !r.Answered:
		return false
	case c.GetHttp() != nil:
		return r.Code >= firstGood && r.Code < firstBad
	case c.GetTcp() != nil:
		return r.Code == Connected
	default:
		return r.Code == 0
	}
}

func (r CheckResult) view(c *pb.Check) *pb.CheckResult {
	var view *pb.CheckResult
	switch {
	case c == nil:
		return nil
	case c.GetHttp() != nil:
		view = &pb.CheckResult{Type: pb.ProbeType_PROBE_TYPE_HTTP, Result: &pb.CheckResult_StatusCode{StatusCode: uint32(r.Code)}}
	case c.GetTcp() != nil:
		view = &pb.CheckResult{Type: pb.ProbeType_PROBE_TYPE_TCP, Result: &pb.CheckResult_Connected{Connected: r.Code == Connected}}
	default:
		view = &pb.CheckResult{Type: pb.ProbeType_PROBE_TYPE_COMMAND, Result: &pb.CheckResult_ExitCode{ExitCode: int32(r.Code)}}
	}
	if !r.Answered {
		view.Result = nil
	}
	return view
}
