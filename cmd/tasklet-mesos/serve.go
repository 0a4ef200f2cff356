package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	mesos "tasklet/api/mesos/v1"
	"tasklet/cmd/internal/version"
	"tasklet/server/mesos/election"
	"tasklet/server/mesos/httpapi"
	"tasklet/server/mesos/httpcall"
	"tasklet/server/mesos/master"
)

func serve(ctx context.Context, c config) error {
	if err := c.master.CheckNodes(); err != nil {
		return err
	}
	for principal := range c.master.Policy.Principals {
		if _, known := c.credentials[principal]; !known {
			slog.Warn("the policy names a principal that cannot log in; correct its name, or add it to the credentials", "principal", principal)
		}
	}
	// The addresses are taken first, so that a shim that is started twice by mistake fails before it has touched a node.
	listeners, err := listen(c)
	for _, listener := range listeners {
		defer listener.Close()
	}
	if err != nil {
		return err
	}
	bound := listeners[0].Addr().(*net.TCPAddr)
	for _, listener := range listeners[1:] {
		c.master.AgentPorts = append(c.master.AgentPorts, listener.Addr().(*net.TCPAddr).Port)
	}
	host, address := advertised(c.advertise, bound)
	c.master.Address = address
	c.master.Scheme = "http"
	if c.identity != nil {
		c.master.Scheme = "https"
	} else if !bound.IP.IsLoopback() {
		slog.Warn("secrets cross the network in the clear; give --tls-dir")
	}

	contest := election.Start(ctx, election.Config{Address: net.JoinHostPort(host, strconv.Itoa(bound.Port)), Nodes: c.master.Nodes, Dial: c.master.Connect})
	c.master.LeadIsConfirmed = contest.Confirmed
	lead := &leadership{election: contest, config: c.master}
	if err := lead.follow(ctx); err != nil {
		return err
	}
	server := httpapi.NewServer(httpapi.Config{
		Lead: lead.current, AgentPorts: c.master.AgentPorts, Credentials: c.credentials, Limits: httpapi.DefaultLimits, Version: version.Version, Flags: c.flags,
	})
	failed := make(chan error, len(listeners))
	for _, listener := range listeners {
		if c.identity != nil {
			listener = tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: c.identity.Certificate})
		}
		go func() { failed <- server.Serve(httpcall.LimitHeads(listener)) }()
	}
	slog.Info("serving", "address", bound, "version", version.Version)

	for err == nil && ctx.Err() == nil {
		select {
		case <-contest.Changed():
			err = lead.follow(ctx)
		case err = <-failed:
		case <-ctx.Done():
			slog.Info("stopping; tasks go on")
		}
	}
	// The master closes first. If the server ended the subscriptions, that would start their
	// failover timeouts, and a framework with none would have its tasks killed.
	lead.resign()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = server.Shutdown(ctx)
	return err
}

// listen returns the shim's own listener, and then one for each node. After an error it returns those that it has opened.
func listen(c config) ([]net.Listener, error) {
	own, err := net.Listen("tcp", c.address.String())
	if err != nil {
		return nil, err
	}
	listeners := []net.Listener{own}
	for i := range c.master.Nodes {
		address := net.TCPAddr{IP: c.address.IP, Zone: c.address.Zone}
		if c.agentPort != 0 {
			address.Port = c.agentPort + i
		}
		listener, err := net.Listen("tcp", address.String())
		if err != nil {
			return listeners, fmt.Errorf("--agent-port: %w", err)
		}
		listeners = append(listeners, listener)
	}
	return listeners, nil
}

// advertised returns the host that clients are sent to, and the shim's address as Mesos's messages have it.
func advertised(given string, bound *net.TCPAddr) (host string, _ *mesos.Address) {
	hostname, _ := os.Hostname()
	ip := bound.IP.String()
	if bound.IP.IsUnspecified() {
		given = cmp.Or(given, hostname)
	}
	host = cmp.Or(given, ip)
	if resolved, err := net.ResolveIPAddr("ip", host); err == nil {
		ip = resolved.IP.String()
	}
	return host, &mesos.Address{Hostname: &host, Ip: &ip, Port: new(int32(bound.Port))}
}

// leadership has a master for as long as this shim leads.
type leadership struct {
	election *election.Election
	config   master.Config
	master   atomic.Pointer[master.Master]
}

// follow opens or closes the master, as the election has it now.
func (l *leadership) follow(ctx context.Context) error {
	if _, leads := l.election.Leader(); !leads {
		l.resign()
	} else if l.master.Load() == nil {
		m, err := master.Open(ctx, l.config)
		if err != nil {
			return err
		}
		l.master.Store(m)
	}
	return nil
}

func (l *leadership) resign() {
	if m := l.master.Swap(nil); m != nil {
		m.Close()
	}
}

// current gives no address while this shim's own master is being opened, or a client would be sent round in a circle.
func (l *leadership) current() (*master.Master, string) {
	address, leads := l.election.Leader()
	switch m := l.master.Load(); {
	case !leads:
		return nil, address
	case m == nil:
		return nil, ""
	default:
		return m, address
	}
}
