package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"tasklet/api/mtls"
	"tasklet/server/intake"
	"tasklet/server/policy"
)

func (c *config) resolveRemote() (err error) {
	if c.Policy != "" {
		loaded, err := policy.Load(c.Policy)
		if err != nil {
			return err
		}
		c.policy = &loaded
	}
	if c.Listen = strings.TrimPrefix(strings.TrimSpace(c.Listen), "tcp://"); c.Listen == "" {
		return nil
	}
	if _, port, err := net.SplitHostPort(c.Listen); err != nil || port == "" {
		return fmt.Errorf("listen: give an address and a port, such as 0.0.0.0:5051, not %q", c.Listen)
	}
	if c.TLSDir == "" {
		return errors.New("listen needs tls-dir, since TCP is served only with mutual TLS; `taskctl certs` makes such a directory")
	}
	c.identity, err = mtls.Load(c.TLSDir)
	return err
}

// serveRemote serves on TCP in the background, if that is asked for. The server
// must be one without CRI.
func serveRemote(server *intake.Server, c config, failed chan<- error) error {
	if c.Listen == "" {
		return nil
	}
	listener, err := c.identity.Listen(c.Listen)
	if err != nil {
		return err
	}
	slog.Info("serving the Task API with mutual TLS", "address", listener.Addr())
	go func() { failed <- server.Serve(listener) }()
	return nil
}
