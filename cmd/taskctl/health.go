package main

import (
	"errors"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
)

func (s *specFlags) healthFlags() {
	probed := false
	probe := func(name, usage string, set func(*pb.Check, string) error) {
		s.one(name, usage, func(spec *pb.TaskSpec, value string) error {
			if probed {
				return errors.New("give only one of --health-cmd, --health-http and --health-tcp")
			}
			probed = true
			return set(orNew(&orNew(&spec.HealthCheck).Check), value)
		})
	}
	probe("health-cmd", "a health check: a shell command that must exit 0", func(check *pb.Check, value string) error {
		check.Probe = &pb.Check_Command{Command: &pb.Command{Shell: value}}
		return nil
	})
	probe("health-http", "a health check: PORT[/PATH] that must answer a GET", func(check *pb.Check, value string) error {
		http, err := parse.HTTPProbe(value)
		check.Probe = &pb.Check_Http{Http: http}
		return err
	})
	probe("health-tcp", "a health check: PORT that must take a connection", func(check *pb.Check, value string) error {
		port, err := parse.Port(value)
		check.Probe = &pb.Check_Tcp{Tcp: &pb.TcpProbe{Port: port}}
		return err
	})

	tune := func(name, usage string, apply edit) {
		s.one(name, usage, func(spec *pb.TaskSpec, value string) error {
			if spec.GetHealthCheck() == nil {
				return errors.New("it needs --health-cmd, --health-http or --health-tcp")
			}
			return apply(spec, value)
		})
	}
	type span = **durationpb.Duration
	tune("health-delay", "time until the first health check (default 15s)", sets(parse.Duration, func(t *pb.TaskSpec) span { return &t.HealthCheck.Check.Delay }))
	tune("health-interval", "time between health checks (default 10s)", sets(parse.Duration, func(t *pb.TaskSpec) span { return &t.HealthCheck.Check.Interval }))
	tune("health-timeout", "timeout of each health check (default 20s)", sets(parse.Duration, func(t *pb.TaskSpec) span { return &t.HealthCheck.Check.Timeout }))
	tune("health-grace", "time after the start in which failed health checks are ignored (default 10s)",
		sets(parse.Duration, func(t *pb.TaskSpec) span { return &t.HealthCheck.GracePeriod }))
	tune("health-retries", "failed health checks in a row that kill the task, or 0 for never (default 3)",
		sets(parse.Optional(parse.Count), func(t *pb.TaskSpec) **uint32 { return &t.HealthCheck.ConsecutiveFailures }))
}
