//go:build !windows

package client

import (
	"context"
	"fmt"
	"net"
	"strings"
)

// DefaultEndpoint is where taskletd listens unless told otherwise.
const DefaultEndpoint = "unix:///run/tasklet/tasklet.sock"

// Address takes a socket as a path or as unix://PATH, and returns the path.
func Address(endpoint string) (string, error) {
	path := strings.TrimPrefix(strings.TrimPrefix(endpoint, "unix://"), "unix:")
	if path == "" || strings.Contains(path, "://") {
		return "", fmt.Errorf("the endpoint %q is not a socket; give one such as %s", endpoint, DefaultEndpoint)
	}
	return path, nil
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}
