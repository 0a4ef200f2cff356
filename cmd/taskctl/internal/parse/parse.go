// Package parse reads the values that taskctl's flags and task files have in common. It may read a
// variable or a file that a value names. Its errors name the value, and leave the flag or key to
// the caller.
package parse

import (
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/internal/timespan"
	"tasklet/cmd/internal/userpath"
	"tasklet/server/resources"
)

// Duration is timespan.Parse, with a bare number as seconds.
func Duration(text string) (*durationpb.Duration, error) {
	if _, err := resources.ParseNumber(text); err == nil {
		text = strings.TrimSpace(text) + "s"
	}
	span, err := timespan.Parse(text)
	return durationpb.New(span), err
}

// Moment reads a time of day with its date, or how long ago it was.
func Moment(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if moment, err := time.ParseInLocation(layout, strings.TrimSpace(text), now.Location()); err == nil {
			return moment, nil
		}
	}
	ago, err := Duration(text)
	if err != nil {
		return now, fmt.Errorf("%.80q is neither a time ago, such as 10m, nor a date, such as 2026-03-01T15:04:05Z", text)
	}
	// As docker has it. Nobody means thirty years ago.
	if seconds, err := resources.ParseNumber(text); err == nil && seconds >= 1e9 {
		return time.Unix(0, 0).Add(ago.AsDuration()), nil
	}
	return now.Add(-ago.AsDuration()), nil
}

// Bytes reads a size as resources.ParseMiB does.
func Bytes(text string) (uint64, error) {
	mib, err := resources.ParseMiB(text)
	if err == nil && !(mib >= 0 && mib < 1<<40) {
		err = fmt.Errorf("%.80q is not a size such as 512Ki or 10Mi", text)
	}
	return uint64(math.Round(mib * (1 << 20))), err
}

// Count reads a whole number, in decimal even with a leading zero.
func Count(text string) (uint32, error) {
	value, err := resources.ParseNumber(text)
	if err != nil || value < 0 || value > math.MaxUint32 || value != math.Trunc(value) {
		return 0, fmt.Errorf("%.80q is not a whole number from 0 to %d", text, uint32(math.MaxUint32))
	}
	return uint32(value), nil
}

// Port reads a TCP or UDP port.
func Port(text string) (uint32, error) {
	port, err := Count(text)
	if err != nil || port == 0 || port > math.MaxUint16 {
		return 0, fmt.Errorf("%.80q is not a port from 1 to 65535", text)
	}
	return port, nil
}

// Bool reads what YAML's versions take for true and false.
func Bool(text string) (bool, error) {
	return choice(text, "true or false", map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false})
}

// PullPolicies and Networks have the words for the API's values.
var (
	PullPolicies = map[string]pb.PullPolicy{
		"missing": pb.PullPolicy_PULL_POLICY_IF_ABSENT, "always": pb.PullPolicy_PULL_POLICY_ALWAYS, "never": pb.PullPolicy_PULL_POLICY_NEVER,
	}
	Networks = map[string]pb.Network{"host": pb.Network_NETWORK_HOST, "cni": pb.Network_NETWORK_CNI}
)

// PullPolicy reads one of PullPolicies.
func PullPolicy(text string) (pb.PullPolicy, error) {
	return choice(text, "missing, always or never", PullPolicies)
}

// Network reads one of Networks.
func Network(text string) (pb.Network, error) { return choice(text, "host or cni", Networks) }

func choice[T bool | ~int32](text, words string, values map[string]T) (T, error) {
	value, known := values[strings.ToLower(strings.TrimSpace(text))]
	if !known {
		return value, fmt.Errorf("use %s, not %.80q", words, text)
	}
	return value, nil
}

// NodePath makes a path that the node will open absolute from dir. The node may
// be another host, so nothing here can say where its home folders are.
func NodePath(path, dir string) (string, error) {
	full, err := userpath.Abs(path, dir)
	if err == nil && userpath.FromHome(path) {
		return "", fmt.Errorf("write the path in full, since the node opens it: here %.200q would be %.200q", path, full)
	}
	return full, err
}

// SandboxPath reads a path in a task's sandbox.
func SandboxPath(path string) (string, error) {
	if userpath.FromHome(path) {
		return "", fmt.Errorf("%.200q is not expanded, and must be inside the sandbox; give a path such as bin/tool, or begin it with ./ if that is its name", path)
	}
	return path, nil
}

// Source reads a URL, or a NodePath.
func Source(text, dir string) (string, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "://") || strings.HasPrefix(text, "file:") {
		return text, nil
	}
	return NodePath(text, dir)
}

// PortMapping reads [ADDRESS:]HOST_PORT:CONTAINER_PORT[/PROTOCOL].
func PortMapping(text string) (*pb.PortMapping, error) {
	malformed := fmt.Errorf("write [ADDRESS:]HOST_PORT:CONTAINER_PORT, such as 8080:80, 127.0.0.1:8080:80 or 53:53/udp, not %.80q", text)
	ports, protocol, _ := strings.Cut(strings.TrimSpace(text), "/")
	last := strings.LastIndex(ports, ":")
	if last < 0 {
		return nil, malformed
	}
	mapping := &pb.PortMapping{Protocol: strings.ToLower(strings.TrimSpace(protocol))}
	outer := ports[:last]
	if address, port, err := net.SplitHostPort(outer); err == nil {
		mapping.HostIp = address
		outer = port
	}
	var hostErr, containerErr error
	mapping.HostPort, hostErr = Port(outer)
	mapping.ContainerPort, containerErr = Port(ports[last+1:])
	if hostErr != nil || containerErr != nil {
		return nil, malformed
	}
	return mapping, nil
}

// FormatPortMapping is the reverse of PortMapping.
func FormatPortMapping(port *pb.PortMapping) string {
	outer := strings.TrimPrefix(net.JoinHostPort(port.GetHostIp(), fmt.Sprint(port.GetHostPort())), ":")
	return strings.TrimSuffix(fmt.Sprintf("%s:%d/%s", outer, port.GetContainerPort(), port.GetProtocol()), "/")
}

// HTTPProbe reads PORT[/PATH].
func HTTPProbe(text string) (*pb.HttpProbe, error) {
	text = strings.TrimSpace(text)
	digits, _, _ := strings.Cut(text, "/")
	port, err := Port(digits)
	if err != nil {
		return nil, fmt.Errorf("write PORT or PORT/PATH, such as 8080/health, not %.80q", text)
	}
	return &pb.HttpProbe{Port: port, Path: text[len(digits):]}, nil
}

// Attributes reads what a node must have, written as for its --attributes.
func Attributes(text string) (map[string]string, error) {
	list, err := resources.ParseAttributes(text)
	required := map[string]string{}
	for _, attribute := range list {
		required[attribute.GetName()] = resources.AttributeValue(attribute)
	}
	return required, err
}

// Verbatim takes any text.
func Verbatim(text string) (string, error) { return text, nil }

// Optional makes a parser for a field that the API tells from an unset one.
func Optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		parsed, err := parse(text)
		return &parsed, err
	}
}
