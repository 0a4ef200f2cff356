package client

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/Microsoft/go-winio"
)

// DefaultEndpoint is where taskletd listens unless told otherwise.
const DefaultEndpoint = "npipe:////./pipe/tasklet"

// Address takes a local pipe as a path or as an npipe URL, and returns the path.
func Address(endpoint string) (string, error) {
	const prefix = `.\pipe\`
	path := strings.TrimLeft(strings.ReplaceAll(strings.TrimPrefix(endpoint, "npipe:"), "/", `\`), `\`)
	if len(path) <= len(prefix) || !strings.EqualFold(path[:len(prefix)], prefix) {
		return "", fmt.Errorf("the endpoint %q is not a named pipe; give one such as %s", endpoint, DefaultEndpoint)
	}
	return `\\` + path, nil
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	return winio.DialPipeContext(ctx, path)
}
