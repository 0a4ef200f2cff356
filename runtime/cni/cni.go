// Package cni attaches network namespaces to the host's network.
//
// It runs in taskletd. It runs CNI plugins, and stores what they must later undo.
package cni

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/moby/sys/atomicwriter"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/textfile"
)

// Interface is the one that a pod gets.
const Interface = "eth0"

// Network is the first network in ConfDir, as it is at each call.
type Network struct {
	ConfDir string
	BinDirs []string
	Host    Host
	// Collector is needed to attach and detach.
	Collector *Collector
}

// Check says what is missing, if anything is.
func (n Network) Check() error {
	_, err := n.load()
	return err
}

func (n Network) load() (*libcni.NetworkConfigList, error) {
	files, err := libcni.ConfFiles(n.ConfDir, []string{".conf", ".conflist", ".json"})
	if err != nil || len(files) == 0 {
		return nil, cmp.Or(err, runtime.Refuse("no CNI network is configured in %s; install a network add-on, or the CNI plugins and a .conflist there (the manual's page on images has one), or use the host's network", n.ConfDir))
	}
	list, err := read(slices.Min(files))
	if n.Host.Shortage(err) {
		return nil, err
	} else if err != nil {
		return nil, runtime.Refuse("correct %s: %w", slices.Min(files), err)
	}
	for _, plugin := range list.Plugins {
		if _, err := invoke.FindInPath(plugin.Network.Type, n.BinDirs); err != nil {
			return nil, runtime.Refuse("%w; install the CNI plugins (Debian: containernetworking-plugins), or set --cni-bin-dir", err)
		}
	}
	return list, nil
}

func read(path string) (*libcni.NetworkConfigList, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	list, err := libcni.NetworkConfFromBytes([]byte(text))
	if err != nil {
		return nil, err
	}
	if len(list.Plugins) == 0 && filepath.Ext(path) != ".conflist" { // the older form: one plugin, and no list
		plugin, err := libcni.NetworkPluginConfFromBytes([]byte(text))
		if err != nil {
			return nil, err
		}
		list.Plugins = append(list.Plugins, plugin)
	} else if !list.LoadOnlyInlinedPlugins {
		more, err := libcni.NetworkPluginConfsFromFiles(filepath.Dir(path), list.Name)
		if err != nil {
			return nil, err
		}
		list.Plugins = append(list.Plugins, more...)
	}
	if len(list.Plugins) == 0 {
		return nil, errors.New(`it has no "plugins"`)
	}
	return list, nil
}

// Attachment is one namespace's place on the network.
type Attachment struct {
	ID runtime.ID
	// Namespace is a path on Linux, and an ID on Windows. It is empty if the namespace is gone.
	Namespace string
	// Dir is the attachment's own, and outlives a reboot as the plugins' leases do.
	Dir string
}

// intent is written before the plugins run, so that whatever they did can be
// undone with the same configuration.
type intent struct {
	Version int `json:"version"`
	// Network is a configuration list with all its plugins inline.
	Network      json.RawMessage            `json:"network"`
	Args         [][2]string                `json:"args,omitempty"`
	Capabilities map[string]json.RawMessage `json:"capabilities,omitempty"`
}

const intentVersion = 1

func (a Attachment) intentFile() string { return filepath.Join(a.Dir, "network.json") }

func (a Attachment) declare(in intent) error {
	defer crashpoint.Around(crashpoint.WriteFile, "network")()
	text, err := json.Marshal(in)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(a.Dir, 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(a.intentFile(), text, 0o600)
}

func (n Network) newIntent(id runtime.ID, pod runtime.Pod) (intent, error) {
	list, err := n.load()
	if err != nil {
		return intent{}, err
	}
	inline := struct {
		Version string            `json:"cniVersion"`
		Name    string            `json:"name"`
		Plugins []json.RawMessage `json:"plugins"`
	}{Version: list.CNIVersion, Name: list.Name}
	offered := map[string]bool{}
	for _, plugin := range list.Plugins {
		inline.Plugins = append(inline.Plugins, plugin.Bytes)
		for name, has := range plugin.Network.Capabilities {
			offered[name] = offered[name] || has
		}
	}
	if len(pod.Ports) > 0 && !offered["portMappings"] {
		err := runtime.Refuse("no plugin of the CNI network %q takes port mappings; add portmap to it", list.Name)
		if pod.Kubernetes == nil {
			return intent{}, err
		}
		slog.Warn("a pod's ports are left to the network add-on", "error", err) // some watch Kubernetes for them
	}
	in := intent{Version: intentVersion, Args: [][2]string{{"IgnoreUnknown", "1"}}, Capabilities: capabilities(pod)}
	if pod.Kubernetes != nil {
		in.Args = append(in.Args, [2]string{"K8S_POD_INFRA_CONTAINER_ID", string(id)})
	}
	for _, arg := range pod.Kubernetes {
		if strings.ContainsAny(arg[1], ";=\x00") {
			return in, runtime.Refuse(`CNI cannot be given %.100q; leave out ";" and "="`, arg[1])
		}
		in.Args = append(in.Args, arg)
	}
	in.Network, err = json.Marshal(inline)
	return in, err
}

func capabilities(pod runtime.Pod) map[string]json.RawMessage {
	all := map[string]json.RawMessage{}
	if len(pod.Ports) > 0 {
		all["portMappings"], _ = json.Marshal(pod.Ports)
	}
	if len(pod.Annotations) > 0 {
		all["io.kubernetes.cri.pod-annotations"], _ = json.Marshal(pod.Annotations)
	}
	if pod.CgroupParent != "" {
		all["cgroupPath"], _ = json.Marshal(pod.CgroupParent)
	}
	if dns := pod.DNS; dns != nil {
		all["dns"], _ = json.Marshal(map[string][]string{"servers": dns.Servers, "searches": dns.Searches, "options": dns.Options})
	}
	rates := map[string]int64{}
	for direction, rate := range map[string]int64{"ingress": pod.Bandwidth.Ingress, "egress": pod.Bandwidth.Egress} {
		if rate > 0 {
			rates[direction+"Rate"] = rate
			rates[direction+"Burst"] = math.MaxUint32
			all["bandwidth"], _ = json.Marshal(rates)
		}
	}
	return all
}

// Attach returns the namespace's addresses, those of IPv4 first.
func (n Network) Attach(ctx context.Context, a Attachment, pod runtime.Pod) ([]string, error) {
	in, err := n.newIntent(a.ID, pod)
	if err != nil {
		return nil, err
	}
	if err := a.declare(in); err != nil {
		return nil, err
	}
	if pod.Kubernetes != nil {
		n.collect(ctx, filepath.Dir(a.Dir))
	}
	var addresses []string
	err = n.call(ctx, a, in, func(cni libcni.CNI, list *libcni.NetworkConfigList, conf *libcni.RuntimeConf) error {
		answer, err := cni.AddNetworkList(ctx, list, conf)
		if err != nil {
			return err
		}
		result, err := current.GetResult(answer)
		if err != nil {
			return err
		}
		addresses = addressesOf(result)
		if len(addresses) == 0 && pod.Kubernetes != nil { // The kubelet would replace such a pod for ever, and not say why.
			return fmt.Errorf(`its plugins gave %s no address; check the network's "ipam"`, Interface)
		}
		return nil
	})
	return addresses, err
}

func addressesOf(result *current.Result) []string {
	var v4, v6 []string
	for _, ip := range result.IPs {
		switch i := ip.Interface; {
		case i != nil && *i >= 0 && *i < len(result.Interfaces) && result.Interfaces[*i].Name != Interface:
		case ip.Address.IP.To4() != nil:
			v4 = append(v4, ip.Address.IP.String())
		default:
			v6 = append(v6, ip.Address.IP.String())
		}
	}
	return append(v4, v6...)
}

// Detach undoes Attach, however far that came.
func (n Network) Detach(ctx context.Context, a Attachment) error {
	defer crashpoint.Around(crashpoint.RemoveFiles, "network")()
	if _, err := os.Stat(a.Dir); errors.Is(err, fs.ErrNotExist) && a.Namespace == "" {
		return nil
	}
	var in intent
	text, err := os.ReadFile(a.intentFile())
	if n.Host.Shortage(err) {
		return err
	}
	if json.Unmarshal(text, &in) != nil || in.Version != intentVersion {
		// The plugins find their leases by the ID, so today's network is the best guess.
		if in, err = n.newIntent(a.ID, runtime.Pod{}); n.Host.Shortage(err) {
			return err
		} else if err != nil {
			slog.Debug("no network to detach from", "unit", a.ID, "error", err)
			return os.RemoveAll(a.Dir)
		}
	}
	if err := n.call(ctx, a, in, func(cni libcni.CNI, list *libcni.NetworkConfigList, conf *libcni.RuntimeConf) error {
		n.dropUninstalled(list, a)
		return cni.DelNetworkList(ctx, list, conf)
	}); err != nil {
		return err
	}
	return os.RemoveAll(a.Dir)
}

func (n Network) call(ctx context.Context, a Attachment, in intent, use func(libcni.CNI, *libcni.NetworkConfigList, *libcni.RuntimeConf) error) error {
	list, err := libcni.NetworkConfFromBytes(in.Network)
	if err != nil {
		return err
	}
	plugins, err := takeTurn(ctx, n.Host, a.Dir)
	if err != nil {
		return err
	}
	defer plugins.close()
	n.Collector.calls.RLock()
	defer n.Collector.calls.RUnlock()
	conf := &libcni.RuntimeConf{ContainerID: string(a.ID), NetNS: a.Namespace, IfName: Interface, Args: in.Args, CapabilityArgs: map[string]any{}}
	for name, value := range in.Capabilities {
		conf.CapabilityArgs[name] = value
	}
	if err := use(libcni.NewCNIConfigWithCacheDir(n.BinDirs, a.Dir, plugins), list, conf); err != nil {
		return fmt.Errorf("the CNI network %q: %w", list.Name, err)
	}
	return nil
}
