//go:build !linux && !windows

package main

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/spf13/pflag"
)

var errNoBackend = errors.New("only Linux and Windows have a backend")

func openPlatform(context.Context, config) (platform, error) { return nil, errNoBackend }

func listen(string) (net.Listener, error) { return nil, errNoBackend }

var defaults hostDefaults

func socketPath(given, _ string) (string, error) { return given, nil }

func addServiceFlags(*pflag.FlagSet) {}

func host(ctx context.Context, _ config, run daemon) error {
	return run(ctx, os.Stderr, func(func() string) {})
}
