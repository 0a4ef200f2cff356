package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"

	"tasklet/api/mtls"
	"tasklet/cmd/internal/escape"
	"tasklet/server/metrics"
)

// observeSettings are the flags of logs, metrics and profiles.
type observeSettings struct {
	LogLevel, LogFormat           string
	MetricsAddress, MetricsTLSDir string
	DebugAddress                  string
}

type observeConfig struct {
	logLevel                     slog.Level
	logJSON                      bool
	metricsAddress, debugAddress string
	metricsIdentity              *mtls.Identity
}

func (s *observeSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.LogLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&s.LogFormat, "log-format", "text", "text or json")
	flags.StringVar(&s.MetricsAddress, "metrics-address", "", "serve /metrics on TCP, such as 127.0.0.1:9105")
	flags.StringVar(&s.MetricsTLSDir, "metrics-tls-dir", "", "directory for mutual TLS on the metrics address, which needs it off loopback")
	flags.StringVar(&s.DebugAddress, "debug-address", "", "serve /metrics and /debug/pprof/ at this loopback address (default on Linux: debug.sock in the run directory)")
}

func (s observeSettings) resolve() (c observeConfig, err error) {
	if err := c.logLevel.UnmarshalText([]byte(strings.TrimSpace(s.LogLevel))); err != nil {
		return c, fmt.Errorf("unknown log level %q; use debug, info, warn or error", s.LogLevel)
	}
	format := strings.ToLower(strings.TrimSpace(s.LogFormat))
	if c.logJSON = format == "json"; !c.logJSON && format != "text" {
		return c, fmt.Errorf("unknown log format %q; use text or json", s.LogFormat)
	}
	if c.debugAddress = strings.TrimSpace(s.DebugAddress); c.debugAddress != "" && !isLoopback(c.debugAddress) {
		return c, fmt.Errorf("debug-address: give a loopback address and a port, such as 127.0.0.1:6060, not %q", s.DebugAddress)
	}
	if c.metricsAddress = strings.TrimSpace(s.MetricsAddress); c.metricsAddress == "" {
		return c, nil
	}
	if _, port, err := net.SplitHostPort(c.metricsAddress); err != nil || port == "" {
		return c, fmt.Errorf("metrics-address: give an address and a port, such as 127.0.0.1:9105, not %q", s.MetricsAddress)
	}
	if s.MetricsTLSDir != "" {
		c.metricsIdentity, err = mtls.Load(s.MetricsTLSDir)
	} else if !isLoopback(c.metricsAddress) {
		err = errors.New("metrics-address: use 127.0.0.1, or give metrics-tls-dir, since other hosts are served only with mutual TLS; `taskctl certs` makes such a directory")
	}
	return c, err
}

func isLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(strings.Replace(address, "localhost:", "127.0.0.1:", 1))
	return err == nil && parsed.Addr().IsLoopback()
}

func (c observeConfig) logger(out io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.logLevel}
	out = escape.Writer(out)
	if c.logJSON {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}

// serveMetrics serves in the background until ctx ends. A taken port must not
// keep a daemon from its tasks, so a failure is only logged.
func serveMetrics(ctx context.Context, m *metrics.Metrics, c config) {
	serve := func(what string, server *http.Server, listener net.Listener, err error) {
		if err != nil {
			slog.Error("cannot serve "+what, "error", err)
		} else if listener != nil {
			slog.Info("serving "+what, "address", listener.Addr().String())
			context.AfterFunc(ctx, func() { _ = server.Close() })
			go func() { _ = server.Serve(listener) }()
		}
	}
	listener, err := c.listenMetrics()
	serve("metrics", m.Server(), listener, err)
	if c.debugAddress != "" {
		listener, err = net.Listen("tcp", c.debugAddress)
	} else {
		listener, err = listenDebug(c.RunDir)
	}
	serve("metrics and profiles", m.DebugServer(), listener, err)
}

func (c observeConfig) listenMetrics() (net.Listener, error) {
	switch {
	case c.metricsAddress == "":
		return nil, nil
	case c.metricsIdentity != nil:
		return c.metricsIdentity.Listen(c.metricsAddress)
	}
	return net.Listen("tcp", c.metricsAddress)
}
