//go:build !linux

package main

import (
	"context"
	"errors"
	"net"
)

var errNoBackend = errors.New("only Linux has a backend")

func openPlatform(context.Context, config) (platform, error) { return nil, errNoBackend }

func listen(string) (net.Listener, error) { return nil, errNoBackend }

func supervise(context.Context, func() string) {}
