package cni

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
)

// This file has the calls that concern the network as a whole. The library makes
// them only for a network of CNI 1.1 or later.

const (
	statusTimeout = 5 * time.Second
	gcTimeout     = 30 * time.Second
)

// Status is Check that also asks the plugins whether they could add a pod now.
func (n Network) Status() error {
	list, err := n.load()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	if err := libcni.NewCNIConfig(n.BinDirs, &Plugins{Host: n.Host}).GetStatusNetworkList(ctx, list); err != nil {
		return fmt.Errorf("the CNI network %q is not ready: %w", list.Name, err)
	}
	return nil
}

// Collector decides when the plugins are told to free all that is not a known attachment's.
// That is before a daemon's first pod of Kubernetes, and again after a plugin has missed a DEL.
// It is never done for tasks alone, whose node may share its network with another runtime.
type Collector struct {
	// calls is read-locked for each ADD and DEL, since CNI forbids a GC beside either.
	calls   sync.RWMutex
	current atomic.Bool
}

// collect does nothing while any other call is under way, so that a stuck plugin
// holds up no more than its own pod. A later pod tries again.
func (n Network) collect(ctx context.Context, attachments string) {
	if n.Collector.current.Load() || !n.Collector.calls.TryLock() {
		return
	}
	defer n.Collector.calls.Unlock()
	n.Collector.current.Store(true)
	if err := n.runGC(ctx, attachments); err != nil {
		slog.Warn("the CNI plugins may keep addresses of pods that are gone", "error", err)
	}
}

func (n Network) runGC(ctx context.Context, attachments string) error {
	list, err := n.load()
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(attachments)
	if err != nil {
		return err
	}
	var args libcni.GCArgs
	for _, entry := range entries {
		args.ValidAttachments = append(args.ValidAttachments, types.GCAttachment{ContainerID: entry.Name(), IfName: Interface})
	}
	ctx, cancel := context.WithTimeout(ctx, gcTimeout)
	defer cancel()
	// The library would also delete what it finds in its cache, and its usual one is other runtimes' too.
	noCache := filepath.Join(attachments, "no-cache")
	return libcni.NewCNIConfigWithCacheDir(n.BinDirs, noCache, &Plugins{Host: n.Host}).GCNetworkList(ctx, list, &args)
}

// dropUninstalled takes the plugins whose programs are gone out of a list. Their DEL
// could never succeed, and the pod could never be removed.
func (n Network) dropUninstalled(list *libcni.NetworkConfigList, a Attachment) {
	list.Plugins = slices.DeleteFunc(list.Plugins, func(plugin *libcni.PluginConfig) bool {
		for _, program := range []string{plugin.Network.Type, plugin.Network.IPAM.Type} {
			if _, err := invoke.FindInPath(program, n.BinDirs); program != "" && err != nil {
				slog.Warn("a CNI plugin has been uninstalled, and cannot undo its part of a network", "unit", a.ID, "error", err)
				n.Collector.current.Store(false)
				return true
			}
		}
		return false
	})
}
