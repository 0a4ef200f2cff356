package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// forbidden has the beginnings of import paths that the keeper's program may not link.
// It stays in memory for as long as any task runs, and is started again for each launcher.
var forbidden = []string{
	// gRPC and the network
	"google.golang.org/grpc", "github.com/containerd/ttrpc", "net/http", "crypto/tls", "github.com/containernetworking/",
	// Images
	"tasklet/runtime/images", "github.com/containerd/containerd", "github.com/opencontainers/image-spec",
	"github.com/Microsoft/hcsshim",
	// The daemon's own code and libraries
	"tasklet/api", "tasklet/server", "tasklet/platform_linux/backend", "tasklet/platform_windows/backend",
	"tasklet/runtime/lifecycle", "tasklet/runtime/keeperlink", "tasklet/runtime/fetcher",
	"github.com/containerd/cgroups", "github.com/coreos/go-systemd",
}

func TestTheKeeperLinksNoGRPCNetworkOrImageCode(t *testing.T) {
	for _, system := range []string{"linux", "windows"} {
		t.Run(system, func(t *testing.T) {
			graph := importGraph(t, system)
			require.Contains(t, graph, "tasklet/platform_"+system+"/keeper")

			seen := map[string]bool{}
			var walk func(path, chain string)
			walk = func(path, chain string) {
				if hasAnyPrefix(path, forbidden) {
					t.Errorf("forbidden import: %s", chain)
					return
				}
				if seen[path] {
					return
				}
				seen[path] = true
				for _, next := range graph[path] {
					walk(next, chain+" -> "+next)
				}
			}
			walk("tasklet/cmd/tasklet-keeper", "tasklet-keeper")
		})
	}
}

// importGraph has the imports of each package that the program links on a system.
func importGraph(t *testing.T, system string) map[string][]string {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, ".")
	list.Env = append(os.Environ(), "GOOS="+system, "CGO_ENABLED=0")
	list.Stderr = t.Output()
	text, err := list.Output()
	require.NoError(t, err)
	graph := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		paths := strings.Fields(line)
		graph[paths[0]] = paths[1:]
	}
	return graph
}

func hasAnyPrefix(path string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}
