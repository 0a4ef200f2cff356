//go:build linux

package containers

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/selinux/go-selinux"
	"github.com/opencontainers/selinux/go-selinux/label"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/runtime"
)

// seLinuxLabels completes a label from the policy's defaults for containers. Both results are empty for a zero label.
func seLinuxLabels(wanted runtime.SELinuxLabel) (oci.Labels, error) {
	if wanted.IsZero() {
		return oci.Labels{}, nil
	}
	options := []string{"user:" + wanted.User, "role:" + wanted.Role, "type:" + wanted.Type, "level:" + wanted.Level}
	options = slices.DeleteFunc(options, func(option string) bool { return strings.HasSuffix(option, ":") })
	process, file, err := label.InitLabels(options)
	if err != nil {
		return oci.Labels{}, err
	} else if process == "" {
		return oci.Labels{}, runtime.Refuse("this host's SELinux policy has no labels for containers; install container-selinux, or leave seLinuxOptions out")
	}
	selinux.ReleaseLabel(process) // The pods' records say which levels are taken, so the library need not remember.
	// The kernel's check also keeps quotes and commas, other than a level's, out of the options of mounts.
	if selinux.SecurityCheckContext(process) != nil || selinux.SecurityCheckContext(file) != nil {
		return oci.Labels{}, runtime.Refuse("this host's SELinux policy does not know the label %.200q; correct seLinuxOptions", process)
	}
	return oci.Labels{Process: process, File: file}, nil
}

// relabel lets a labelled container use the files that it is given.
func (m *Manager) relabel(id runtime.ID, in oci.Input) error {
	if in.Labels.File == "" {
		return nil
	}
	// The FIFOs of the container's streams are made in the bundle, and take their type from it.
	// The kernel would replace a stream that the container may not use with /dev/null.
	err := selinux.SetFileLabel(m.Bundle(id), in.Labels.File)

	// The pod's own files get no categories, since its containers can have different ones.
	shared, contextErr := selinux.NewContext(in.Labels.File)
	if err := errors.Join(err, contextErr); err != nil {
		return err
	}
	shared["level"] = "s0"
	podDir := m.Pod(in.Launch.Container.Pod).Dir
	for _, mount := range in.Mounts {
		var err error
		switch {
		case filepath.Dir(mount.Source) == podDir:
			err = selinux.SetFileLabel(mount.Source, shared.Get())
		case mount.Relabel && mount.Image == "":
			err = relabelVolume(in, mount)
		}
		if err != nil {
			return fmt.Errorf("cannot give the mount at %.200q its SELinux label: %w", mount.Target, err)
		}
	}
	for _, volume := range in.ImageVolumes {
		if err := selinux.Chcon(volume.Source, in.Labels.File, true); err != nil {
			return err
		}
	}
	return nil
}

// relabelVolume works on the host's path, since the mount's Source may be a read-only copy by now.
func relabelVolume(in oci.Input, mount runtime.Mount) error {
	for _, given := range slices.Backward(in.Launch.Container.Mounts) {
		if given.Target == mount.Target {
			mount = given
			break
		}
	}
	source, err := filepath.EvalSymlinks(mount.Source)
	if err == nil {
		err = selinux.Chcon(source, in.Labels.File, true) // It refuses the host's own folders, such as /usr.
	}
	if errors.Is(err, unix.ENOTSUP) { // NFS, for one, has a single label for all its files.
		return nil
	}
	return err
}
