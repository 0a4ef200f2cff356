//go:build linux

package containers

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
)

// MakePodCgroup gives an open pod an empty cgroup, in place of any that it has.
func (m *Manager) MakePodCgroup(ctx context.Context, id runtime.ID, group cgroup.Group) error {
	done, err := m.turns.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer done()
	return m.Pod(id).MakeCgroup(group)
}

// PodsWithCgroups lists the open pods that have such a cgroup.
func (m *Manager) PodsWithCgroups() (ids []runtime.ID) {
	entries, _ := os.ReadDir(m.Pod("").Dir)
	for _, entry := range entries {
		if id := runtime.ID(entry.Name()); m.Pod(id).HasCgroup() {
			ids = append(ids, id)
		}
	}
	return ids
}

// PodNetworkPID is the ID of a thread in an open pod's network namespace.
func (m *Manager) PodNetworkPID(ctx context.Context, id runtime.ID) (int, error) {
	done, err := m.turns.Lock(ctx, id)
	if err != nil {
		return 0, err
	}
	defer done()
	return m.threads.Park(m.Pod(id))
}

// Spec is a container's as it was started or prepared, or a pod's namespaces, or nil.
func (m *Manager) Spec(id runtime.ID) *specs.Spec {
	var started specs.Spec
	if text, err := os.ReadFile(filepath.Join(m.Bundle(id), specFile)); err == nil && json.Unmarshal(text, &started) == nil {
		return &started
	}
	if bundle, ok := m.readPrepared(id); ok {
		return bundle.Spec
	}
	shared := m.Pod(id)
	var namespaces []specs.LinuxNamespace
	for _, namespace := range shared.Pinned() {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: namespaceTypes[namespace], Path: shared.Pin(namespace)})
	}
	if namespaces == nil {
		return nil
	}
	return &specs.Spec{Linux: &specs.Linux{Namespaces: namespaces}}
}
