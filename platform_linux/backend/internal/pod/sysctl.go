//go:build linux

package pod

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/runtime"
)

// namespaced has the beginnings of the settings that belong to a namespace.
var namespaced = map[string]Namespace{
	"net/": Network, "kernel/domainname": UTS,
	"kernel/shm": IPC, "kernel/msg": IPC, "kernel/sem": IPC, "fs/mqueue/": IPC,
}

// sysctlPath refuses a setting that would reach beyond the pod. As with
// sysctl(8), the first separator says whether dots or slashes divide the name.
func sysctlPath(name string, shared runtime.Namespaces) (string, error) {
	path := name
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '.' {
		path = strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	for prefix, namespace := range namespaced {
		if strings.HasPrefix(path, prefix) && fs.ValidPath(path) && slices.Contains(Own(shared), namespace) {
			return path, nil
		}
	}
	return "", runtime.Refuse("the sysctl %.100q would change the host; a pod may set only those of its own network and IPC namespaces", name)
}

func (p Pod) setSysctls(config runtime.Pod) error {
	if len(config.Sysctls) == 0 {
		return nil
	}
	// The host's /proc/sys is read-only where the node is itself a container.
	procfs, err := mountfs.MountNowhere("proc")
	if err != nil {
		return fmt.Errorf("cannot mount proc to set sysctls: %w", err)
	}
	defer unix.Close(procfs)
	entered := slices.DeleteFunc(Own(config.Namespaces), func(namespace Namespace) bool { return namespace == User })
	return p.inside(entered, func() error {
		for _, name := range slices.Sorted(maps.Keys(config.Sysctls)) {
			path, _ := sysctlPath(name, config.Namespaces)
			if err := writeSysctl(procfs, path, config.Sysctls[name], config.Users); err != nil {
				return runtime.Refuse("cannot set the sysctl %.100q to %.100q: %w", name, config.Sysctls[name], err)
			}
		}
		return nil
	})
}

func writeSysctl(procfs int, path, value string, users runtime.IDMappings) error {
	if path == pingGroups && !users.IsZero() {
		value = asHostGroups(value, users.GIDs)
	}
	write := func() error {
		fd, err := unix.Openat(procfs, "sys/"+path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		_, err = unix.Write(fd, []byte(value))
		return err
	}
	err := write()
	// Newer kernels let only the root of an IPC namespace's owner change its settings.
	if errors.Is(err, unix.EACCES) && !users.IsZero() {
		return asRoot(users, write)
	}
	return err
}
