package translate

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/protobuf/types/known/durationpb"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
)

// timing is what both kinds of check have.
type timing interface {
	GetDelaySeconds() float64
	GetIntervalSeconds() float64
	GetTimeoutSeconds() float64
}

func timed(t timing) *pb.Check {
	return &pb.Check{
		Delay:    durationpb.New(Seconds(t.GetDelaySeconds())),
		Interval: durationpb.New(Seconds(t.GetIntervalSeconds())),
		Timeout:  durationpb.New(Seconds(t.GetTimeoutSeconds())),
	}
}

var errNoProbe = errors.New("a check needs the type COMMAND, HTTP or TCP, and the field of that name")

func healthCheck(info *mesos.HealthCheck) (*pb.HealthCheck, error) {
	if info == nil {
		return nil, nil
	}
	// Frameworks from before Mesos 1.1 give no type.
	is := func(kind mesos.CheckType) bool { return cmp.Or(info.GetType(), kind) == kind }
	converted := timed(info)
	http := info.GetHttp()
	tcp := info.GetTcp()
	var err error
	switch {
	case is(mesos.CheckType_COMMAND) && info.GetCommand() != nil:
		converted.Probe, err = commandProbe(info.GetCommand())
	case is(mesos.CheckType_HTTP) && http != nil:
		converted.Probe = &pb.Check_Http{Http: &pb.HttpProbe{
			Port: http.GetPort(), Path: http.GetPath(), Https: http.GetScheme() == "https", Ipv6: http.GetProtocol() == mesos.NetworkInfo_IPv6,
		}}
		if scheme := cmp.Or(http.GetScheme(), "http"); scheme != "http" && scheme != "https" {
			err = fmt.Errorf("a health check's scheme must be http or https, not %.80q", scheme)
		}
	case is(mesos.CheckType_TCP) && tcp != nil:
		converted.Probe = &pb.Check_Tcp{Tcp: &pb.TcpProbe{Port: tcp.GetPort(), Ipv6: tcp.GetProtocol() == mesos.NetworkInfo_IPv6}}
	default:
		err = errNoProbe
	}
	return &pb.HealthCheck{
		Check: converted, GracePeriod: durationpb.New(Seconds(info.GetGracePeriodSeconds())), ConsecutiveFailures: new(info.GetConsecutiveFailures()),
	}, err
}

func check(info *mesos.CheckInfo) (converted *pb.Check, err error) {
	if info == nil {
		return nil, nil
	}
	converted = timed(info)
	switch kind := info.GetType(); {
	case kind == mesos.CheckType_COMMAND && info.GetCommand() != nil:
		converted.Probe, err = commandProbe(info.GetCommand().GetCommand())
	case kind == mesos.CheckType_HTTP && info.GetHttp() != nil:
		converted.Probe = &pb.Check_Http{Http: &pb.HttpProbe{Port: info.GetHttp().GetPort(), Path: info.GetHttp().GetPath()}}
	case kind == mesos.CheckType_TCP && info.GetTcp() != nil:
		converted.Probe = &pb.Check_Tcp{Tcp: &pb.TcpProbe{Port: info.GetTcp().GetPort()}}
	default:
		err = errNoProbe
	}
	return converted, err
}

func commandProbe(info *mesos.CommandInfo) (*pb.Check_Command, error) {
	converted, err := command(info)
	return &pb.Check_Command{Command: converted}, err
}

func checkStatus(result *pb.CheckResult) *mesos.CheckStatusInfo {
	status := &mesos.CheckStatusInfo{}
	switch result.GetType() {
	case pb.ProbeType_PROBE_TYPE_COMMAND:
		status.Type = mesos.CheckType_COMMAND.Enum()
		status.Command = &mesos.CheckStatusInfo_Command{}
	case pb.ProbeType_PROBE_TYPE_HTTP:
		status.Type = mesos.CheckType_HTTP.Enum()
		status.Http = &mesos.CheckStatusInfo_Http{}
	case pb.ProbeType_PROBE_TYPE_TCP:
		status.Type = mesos.CheckType_TCP.Enum()
		status.Tcp = &mesos.CheckStatusInfo_Tcp{}
	default:
		return nil
	}
	switch value := result.GetResult().(type) {
	case *pb.CheckResult_ExitCode:
		status.Command = &mesos.CheckStatusInfo_Command{ExitCode: new(value.ExitCode)}
	case *pb.CheckResult_StatusCode:
		status.Http = &mesos.CheckStatusInfo_Http{StatusCode: new(value.StatusCode)}
	case *pb.CheckResult_Connected:
		status.Tcp = &mesos.CheckStatusInfo_Tcp{Succeeded: new(value.Connected)}
	}
	return status
}
