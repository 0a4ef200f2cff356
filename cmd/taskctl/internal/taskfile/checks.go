package taskfile

import (
	"errors"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
)

func readHealthCheck(v value, spec *pb.TaskSpec) error {
	health := &pb.HealthCheck{Check: &pb.Check{}}
	spec.HealthCheck = health
	return readCheck(v, health.Check,
		field{"grace_period", into(&health.GracePeriod, parse.Duration)},
		field{"consecutive_failures", into(&health.ConsecutiveFailures, parse.Optional(parse.Count))})
}

var errOneProbe = errors.New("a check has exactly one of command, http and tcp")

func readCheck(v value, check *pb.Check, more ...field) error {
	probe := func(key string, read func(value, *pb.Check) error) field {
		return field{key, func(v value) error {
			if check.GetProbe() != nil {
				return errOneProbe
			}
			return read(v, check)
		}}
	}
	ofCommand := func(key string, read func(value, *pb.Command) error) field {
		return field{key, func(v value) error {
			if check.GetCommand() == nil {
				return errors.New(`it needs "command"`)
			}
			return read(v, check.GetCommand())
		}}
	}
	err := v.fields(append([]field{
		probe("command", readCommandProbe), probe("http", readHTTPProbe), probe("tcp", readTCPProbe),
		ofCommand("program", func(v value, command *pb.Command) error { return into(&command.Program, parse.Verbatim)(v) }),
		ofCommand("env", func(v value, command *pb.Command) error { return readEnv(v, command, false) }),
		ofCommand("secrets", func(v value, command *pb.Command) error { return readEnv(v, command, true) }),
		{"delay", into(&check.Delay, parse.Duration)},
		{"interval", into(&check.Interval, parse.Duration)},
		{"timeout", into(&check.Timeout, parse.Duration)},
	}, more...)...)
	if err == nil && check.GetProbe() == nil {
		return errOneProbe
	}
	return err
}

func readCommandProbe(v value, check *pb.Check) error {
	check.Probe = &pb.Check_Command{Command: &pb.Command{}}
	return readCommand(v, check.GetCommand())
}

var errNoPort = errors.New(`the key "port" is missing`)

func readHTTPProbe(v value, check *pb.Check) error {
	probe := &pb.Check_Http{Http: &pb.HttpProbe{}}
	check.Probe = probe
	if v.isText() {
		return into(&probe.Http, parse.HTTPProbe)(v)
	}
	http := probe.Http
	err := v.fields(field{"port", into(&http.Port, parse.Port)}, field{"path", into(&http.Path, trimmed)},
		field{"https", into(&http.Https, parse.Bool)}, field{"ipv6", into(&http.Ipv6, parse.Bool)})
	if err == nil && http.GetPort() == 0 {
		return errNoPort
	}
	return err
}

func readTCPProbe(v value, check *pb.Check) error {
	tcp := &pb.TcpProbe{}
	port := into(&tcp.Port, parse.Port)
	check.Probe = &pb.Check_Tcp{Tcp: tcp}
	if v.isText() {
		return port(v)
	}
	err := v.fields(field{"port", port}, field{"ipv6", into(&tcp.Ipv6, parse.Bool)})
	if err == nil && tcp.GetPort() == 0 {
		return errNoPort
	}
	return err
}
