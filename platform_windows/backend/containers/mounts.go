//go:build windows

package containers

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	containerdos "github.com/containerd/containerd/v2/pkg/os"
	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/runtime"
)

// mountsOf puts a mount after those above it. An image's VOLUME gives way to a mount at the same path.
func mountsOf(launch runtime.Launch, imageVolumes []runtime.Mount) (mounts []specs.Mount, _ error) {
	given := append(launch.SandboxMounts(SandboxPath), launch.Container.Mounts...)
	for _, volume := range imageVolumes {
		sameTarget := func(m runtime.Mount) bool { return strings.EqualFold(targetOf(m.Target), targetOf(volume.Target)) }
		if !slices.ContainsFunc(given, sameTarget) {
			given = append(given, volume)
		}
	}
	for _, m := range given {
		mount, err := mountOf(m)
		if err != nil {
			return nil, runtime.Refuse("cannot mount %.200q at %.200q: %w", m.Source, m.Target, err)
		}
		mounts = append(mounts, mount)
	}
	slices.SortStableFunc(mounts, func(a, b specs.Mount) int {
		return strings.Count(a.Destination, `\`) - strings.Count(b.Destination, `\`)
	})
	return mounts, nil
}

func mountOf(m runtime.Mount) (specs.Mount, error) {
	mount := specs.Mount{Source: m.Source, Destination: m.Target, Options: []string{"rw"}}
	if m.ReadOnly {
		mount.Options = []string{"ro"}
	}
	// To look at a pipe would be to connect to its server.
	if strings.HasPrefix(m.Source, `\\.\pipe\`) {
		return mount, nil
	}
	mount.Destination = targetOf(m.Target)
	if strings.EqualFold(strings.TrimSuffix(mount.Destination, `\`), "C:") {
		return mount, errors.New("that is the container's own drive; choose a directory on it, or another drive")
	}
	if _, err := os.Stat(m.Source); errors.Is(err, fs.ErrNotExist) && m.Create {
		if err := os.MkdirAll(m.Source, 0o755); err != nil {
			return mount, err
		}
	}
	// HCS follows no link, and the kubelet's volumes are full of them.
	source, err := containerdos.RealOS{}.ResolveSymbolicLink(m.Source)
	mount.Source = filepath.Clean(source)
	return mount, err
}

// targetOf completes the paths that Kubernetes manifests write with slashes and no drive.
// A bare drive stays as it is, since cleaning would add a dot that HCS refuses.
func targetOf(path string) string {
	switch filepath.VolumeName(path) {
	case "":
		return filepath.Join(`C:\`, path)
	case path:
		return path
	default:
		return filepath.Clean(path)
	}
}
