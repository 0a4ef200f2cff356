package main

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"tasklet/api/mtls"
	"tasklet/cmd/internal/timespan"
	"tasklet/runtime/textfile"
	"tasklet/server/mesos/httpapi"
	"tasklet/server/mesos/master"
	"tasklet/server/policy"
)

// settings are the flags as they were given.
type settings struct {
	listen, credentials, policy, tlsDir, logLevel string
	noAuth                                        bool
	advertise                                     string
	agentPort                                     uint16
	master                                        master.Config
}

// config is settings that have been checked.
type config struct {
	address     *net.TCPAddr
	credentials httpapi.Credentials
	identity    *mtls.Identity
	logLevel    slog.Level
	advertise   string
	agentPort   int
	// flags are only shown.
	flags  map[string]string
	master master.Config
}

func (s *settings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.listen, "listen", "127.0.0.1:5050", "where to serve frameworks")
	flags.StringVar(&s.advertise, "advertise", "", "the host name or IP address at which frameworks reach this shim (default that of --listen, or else the host's name)")
	flags.Uint16Var(&s.agentPort, "agent-port", 0, "the port of the first node's own endpoints, which the next nodes' follow (default any free ones)")
	flags.StringVar(&s.credentials, "credentials", "", "file of principals and their secrets, in either of Mesos's formats")
	flags.BoolVar(&s.noAuth, "no-auth", false, "let every user of this host and every task on it run frameworks; only on loopback")
	flags.StringVar(&s.policy, "policy", "", "TOML file of the users and host paths that each principal may use (default nobody, and no path)")
	flags.StringVar(&s.tlsDir, "tls-dir", "", "serve HTTPS, with a directory from 'taskctl certs --node'")
	flags.StringVar(&s.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringArrayVar(&s.master.Nodes, "node", nil, "a taskletd: its socket, or tcp://HOST:PORT")
	flags.StringVar(&s.master.TLSDir, "node-tls-dir", os.Getenv("TASKLET_TLS_DIR"), "a directory from 'taskctl certs --client', for nodes on TCP; or set TASKLET_TLS_DIR")
	flags.Var(timespan.Flag(&s.master.NodeTimeout, 30*time.Second), "node-timeout", "how long a node may be silent before its tasks are unreachable")
	flags.Var(timespan.Flag(&s.master.OfferTimeout, 30*time.Second), "offer-timeout", "how long an offer may be held while another framework wants offers")
	flags.Var(timespan.Flag(&s.master.RecoveryTimeout, 10*time.Minute), "recovery-timeout", "the least time that a framework has to subscribe again after the shim starts")
	flags.Var(timespan.Flag(&s.master.Heartbeat, 5*time.Second), "heartbeat-interval", "time between heartbeats")
}

func (s *settings) resolve() (c config, err error) {
	c.master = s.master
	c.master.Authenticates = !s.noAuth
	c.advertise = strings.TrimSpace(s.advertise)
	c.agentPort = int(s.agentPort)
	if c.address, err = net.ResolveTCPAddr("tcp", strings.TrimSpace(s.listen)); err != nil {
		return c, fmt.Errorf("--listen: %w; give an address and a port, such as 127.0.0.1:5050", err)
	}
	switch nodes := s.master.Nodes; {
	case s.noAuth == (s.credentials != ""):
		return c, errors.New("give either --credentials FILE or, on loopback, --no-auth")
	case s.noAuth && !c.address.IP.IsLoopback():
		return c, fmt.Errorf("--no-auth is accepted only on loopback, not on %q; give --credentials FILE", s.listen)
	case len(nodes) == 0:
		return c, errors.New("give at least one --node, such as /run/tasklet/tasklet.sock or tcp://node1:5051")
	case len(slices.Compact(slices.Sorted(slices.Values(nodes)))) < len(nodes):
		return c, errors.New("a --node is given twice")
	case min(s.master.NodeTimeout, s.master.OfferTimeout, s.master.RecoveryTimeout, s.master.Heartbeat) < 100*time.Millisecond:
		return c, errors.New("each timeout and interval must be at least 100ms")
	case c.agentPort+len(nodes)-1 > math.MaxUint16:
		return c, fmt.Errorf("--agent-port %d leaves no room for %d nodes; give a lower one", c.agentPort, len(nodes))
	case strings.ContainsAny(c.advertise, "/ []") || strings.Count(c.advertise, ":") == 1:
		return c, fmt.Errorf("--advertise: give a host name or an IP address with no port, not %q", s.advertise)
	case c.logLevel.UnmarshalText([]byte(strings.TrimSpace(s.logLevel))) != nil:
		return c, fmt.Errorf("unknown log level %q; use debug, info, warn or error", s.logLevel)
	}
	if s.credentials != "" {
		path := strings.TrimPrefix(s.credentials, "file://")
		text, err := textfile.Read(path)
		if err != nil {
			return c, fmt.Errorf("cannot read the credentials: %w", err)
		}
		if c.credentials, err = httpapi.ParseCredentials(text); err != nil {
			return c, fmt.Errorf("%s: %w", path, err)
		}
	}
	if s.policy != "" {
		if c.master.Policy, err = policy.Load(s.policy); err != nil {
			return c, err
		}
	}
	if s.tlsDir != "" {
		c.identity, err = mtls.Load(s.tlsDir)
	}
	return c, err
}
