//go:build linux

package containers

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	continuity "github.com/containerd/continuity/fs"
	securejoin "github.com/cyphar/filepath-securejoin"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

// kernelFolders have the kernel's own file systems, which no VOLUME replaces.
var kernelFolders = []string{"/proc", "/sys", "/dev"}

// scratchVolumes holds the VOLUMEs of a container that has no sandbox.
func (m *Manager) scratchVolumes(id runtime.ID) string {
	return filepath.Join(m.scratch(id), "volumes")
}

// imageVolumes gives each VOLUME of the image a folder outside the overlay, and lists them with the
// outer ones first. A VOLUME at or beneath one of in.Mounts gets none: what is written there is
// meant for that mount, and would otherwise be lost with the container.
func (m *Manager) imageVolumes(id runtime.ID, in oci.Input) ([]runtime.Mount, error) {
	if len(in.Image.Volumes) == 0 {
		return nil, nil
	}
	dir := m.scratchVolumes(id)
	if in.Launch.Sandbox != "" {
		dir = in.Launch.Sandbox + runtime.ImageVolumesSuffix
	}
	taken := slices.Clone(kernelFolders)
	for _, mount := range in.Mounts {
		taken = append(taken, path.Join("/", mount.Target), resolveIn(in.Root, mount.Target))
	}
	var targets []string
	for declared := range in.Image.Volumes {
		target := resolveIn(in.Root, declared)
		covers := func(folder string) bool {
			return isWithin(target, folder) || isWithin(path.Join("/", declared), folder)
		}
		if target != "/" && !slices.ContainsFunc(taken, covers) && canBeFolder(filepath.Join(in.Root, target)) {
			targets = append(targets, target)
		}
	}
	slices.Sort(targets)
	var volumes []runtime.Mount
	for _, target := range slices.Compact(targets) {
		source := filepath.Join(dir, volumeName(target))
		if err := seedVolume(source, filepath.Join(in.Root, target), in.Launch.Sandbox != ""); err != nil {
			return nil, fmt.Errorf("cannot make the image's volume %.200q: %w", target, err)
		}
		volumes = append(volumes, runtime.Mount{Source: source, Target: target})
	}
	return volumes, nil
}

// resolveIn follows the image's links, as the OCI runtime will. Nothing runs in the image's files
// yet, so no link can change meanwhile. A path with a loop of links comes to "/".
func resolveIn(root, target string) string {
	resolved, _ := securejoin.SecureJoin(root, target)
	return path.Join("/", strings.TrimPrefix(resolved, root))
}

func isWithin(target, folder string) bool { return strings.HasPrefix(target+"/", folder+"/") }

func canBeFolder(path string) bool {
	info, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir()
}

// volumeName is the same for each run of a task, and has none of the image's text.
func volumeName(target string) string {
	hash := sha256.Sum256([]byte(target))
	return hex.EncodeToString(hash[:12])
}

// seedVolume makes a volume as a copy of the image's folder, unless an earlier run has. The copy
// gets its name only when it is whole, and on disk if it may outlive a reboot.
func seedVolume(volume, seed string, outlivesReboot bool) error {
	if _, err := os.Lstat(volume); err == nil {
		return nil
	}
	defer crashpoint.Around(crashpoint.WriteFile, "image volume")()
	if err := makeVolumesDir(filepath.Dir(volume)); err != nil {
		return err
	}
	draft := volume + ".draft"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := os.Mkdir(draft, 0o755); err != nil {
		return err
	}
	if _, err := os.Lstat(seed); err == nil {
		if err := continuity.CopyDir(draft, seed, continuity.WithXAttrExclude("security.selinux")); err != nil {
			return err
		}
	}
	if outlivesReboot {
		if err := overlay.FlushTree(draft); err != nil {
			return err
		}
	}
	return os.Rename(draft, volume)
}

// makeVolumesDir keeps the host's users from the volumes, which may hold set-user-ID programs.
// The folder above it may be that of all sandboxes, through which tasks must be able to pass.
func makeVolumesDir(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o711); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o700)
}
