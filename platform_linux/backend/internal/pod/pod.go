//go:build linux

// Package pod makes what containers share, with no process to hold it: each
// namespace is pinned by a bind mount in the pod's folder, or in /var/run/netns.
//
// It runs in taskletd. It touches the pod's folder and namespaces.
package pod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/platform_linux/kernel/thread"
	"tasklet/runtime"
	"tasklet/runtime/cni"
	"tasklet/runtime/crashpoint"
)

// Namespace is a kind of namespace, by its name in /proc.
type Namespace string

// The namespaces that a pod can have.
const (
	Network Namespace = "net"
	IPC     Namespace = "ipc"
	UTS     Namespace = "uts"
	// User is only pinned. No thread of ours can enter it.
	User Namespace = "user"
)

var cloneFlags = map[Namespace]int{Network: unix.CLONE_NEWNET, IPC: unix.CLONE_NEWIPC, UTS: unix.CLONE_NEWUTS}

// Own lists the namespaces that a pod does not share with the host.
func Own(shared runtime.Namespaces) []Namespace {
	var own []Namespace
	if !shared.HostNetwork {
		own = append(own, Network, UTS)
	}
	if !shared.HostIPC {
		own = append(own, IPC)
	}
	if !shared.Users.IsZero() {
		own = append(own, User)
	}
	return own
}

// Pod is one pod's folders.
type Pod struct {
	ID runtime.ID
	// Dir lasts one boot. NetworkDir has what must be undone after a reboot.
	Dir, NetworkDir string
	CNI             cni.Network
}

// Pin is the path of one of the pod's Own namespaces.
func (p Pod) Pin(namespace Namespace) string {
	path := filepath.Join(p.Dir, string(namespace))
	if public, err := os.Readlink(path); err == nil {
		return public
	}
	return path
}

// Pinned lists the namespaces that the pod has now.
func (p Pod) Pinned() []Namespace {
	return slices.DeleteFunc([]Namespace{Network, UTS, IPC, User}, func(namespace Namespace) bool { return !p.has(namespace) })
}

func (p Pod) shm() string { return filepath.Join(p.Dir, "shm") }

var etcFiles = []string{"hostname", "hosts", "resolv.conf"}

// Mounts are what each of the pod's containers gets, unless it mounts its own.
func (p Pod) Mounts(shared runtime.Namespaces, readOnly bool) []runtime.Mount {
	mounts := []runtime.Mount{{Source: p.shm(), Target: "/dev/shm"}}
	if shared.HostIPC {
		mounts[0].Source = "/dev/shm"
	}
	for _, name := range etcFiles {
		mounts = append(mounts, runtime.Mount{Source: filepath.Join(p.Dir, name), Target: "/etc/" + name, ReadOnly: readOnly})
	}
	return mounts
}

// Open makes the pod afresh, and returns its addresses.
func (p Pod) Open(ctx context.Context, config runtime.Pod) (addresses []string, err error) {
	if err := p.check(config); err != nil {
		return nil, err
	}
	if err := errors.Join(p.Close(ctx), os.MkdirAll(p.Dir, 0o700)); err != nil {
		return nil, err
	}
	if err := p.pin(config); err != nil {
		return nil, fmt.Errorf("cannot make the pod's namespaces: %w", err)
	}
	if !config.HostIPC {
		if err := p.mountShm(); err != nil {
			return nil, fmt.Errorf("cannot make the pod's /dev/shm: %w", err)
		}
	}
	if !config.HostNetwork {
		if addresses, err = p.CNI.Attach(ctx, cni.Attachment{ID: p.ID, Namespace: p.Pin(Network), Dir: p.NetworkDir}, config); err != nil {
			return nil, err
		}
	}
	// After the network, since some name its interface.
	if err := p.setSysctls(config); err != nil {
		return nil, err
	}
	if err := p.writeEtc(config, addresses); err != nil {
		return nil, err
	}
	return addresses, p.giveToRoot(config.Users)
}

func (p Pod) mountShm() error {
	defer crashpoint.Around(crashpoint.Mount, "shm")()
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	return errors.Join(os.Mkdir(p.shm(), 0o700), unix.Mount("shm", p.shm(), "tmpfs", flags, "mode=1777,size=64m"))
}

func (p Pod) check(config runtime.Pod) error {
	const maxHostname = 64
	if err := checkUsers(config.Namespaces); err != nil {
		return err
	}
	words := []string{config.Hostname}
	if dns := config.DNS; dns != nil {
		words = append(append(append(words, dns.Servers...), dns.Searches...), dns.Options...)
	}
	for _, word := range words {
		if strings.ContainsFunc(word, unicode.IsControl) {
			return runtime.Refuse("%.100q has a control character, which no host name or DNS setting may", word)
		}
	}
	if len(config.Hostname) > maxHostname {
		return runtime.Refuse("the host name %.100q is over the limit of %d bytes", config.Hostname, maxHostname)
	}
	for name := range config.Sysctls {
		if _, err := sysctlPath(name, config.Namespaces); err != nil {
			return err
		}
	}
	if !config.HostNetwork {
		// Under Kubernetes the listener may be an add-on that serves the port for the pod.
		if config.Kubernetes == nil {
			for _, port := range config.Ports {
				if err := checkUnused(port); err != nil {
					return err
				}
			}
		}
		return p.CNI.Check()
	}
	for _, port := range config.Ports {
		if port.HostPort != port.ContainerPort {
			return runtime.Refuse("on the host's network, port %d cannot be published as %d", port.ContainerPort, port.HostPort)
		}
	}
	return nil
}

func (p Pod) pin(config runtime.Pod) error {
	if config.Kubernetes != nil && !config.HostNetwork {
		if err := p.publishNetns(); err != nil {
			return err
		}
	}
	if !config.Users.IsZero() {
		return p.pinWithUsers(config)
	}
	return thread.RunDisposable(func() error {
		for _, namespace := range Own(config.Namespaces) {
			if err := unix.Unshare(cloneFlags[namespace]); err != nil {
				return err
			}
			if err := Bind("/proc/thread-self/ns/"+string(namespace), p.Pin(namespace)); err != nil {
				return err
			}
		}
		if config.HostNetwork {
			return nil
		}
		return setUpNetwork(config)
	})
}

// setUpNetwork must be called in the pod's network and UTS namespaces.
func setUpNetwork(config runtime.Pod) error {
	if config.Hostname != "" {
		if err := unix.Sethostname([]byte(config.Hostname)); err != nil {
			return err
		}
	}
	return raiseLoopback()
}

// Bind mounts a file, such as a namespace's, on a new one.
func Bind(source, target string) error {
	if err := errors.Join(mountfs.Unmount(target), os.WriteFile(target, nil, 0o400)); err != nil {
		return err
	}
	defer crashpoint.Around(crashpoint.Mount, "namespace")()
	return os.NewSyscallError("mount", unix.Mount(source, target, "", unix.MS_BIND, ""))
}

func (p Pod) writeEtc(config runtime.Pod, addresses []string) error {
	defer crashpoint.Around(crashpoint.WriteFile, "etc")()
	hostname, err := os.Hostname()
	if config.Hostname != "" && !config.HostNetwork {
		hostname = config.Hostname
	}
	files := map[string]string{"hostname": hostname + "\n", "hosts": hostFile("/etc/hosts"), "resolv.conf": hostFile("/etc/resolv.conf")}
	if !config.HostNetwork {
		files["hosts"] = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
		for _, address := range addresses {
			files["hosts"] += address + "\t" + hostname + "\n"
		}
		// systemd-resolved listens on the host's loopback, which the pod cannot reach.
		if upstream := hostFile("/run/systemd/resolve/resolv.conf"); upstream != "" && strings.Contains(files["resolv.conf"], "127.0.0.53") {
			files["resolv.conf"] = upstream
		}
	}
	if config.DNS != nil {
		files["resolv.conf"] = resolvConf(*config.DNS)
	}
	for _, name := range etcFiles {
		err = errors.Join(err, os.WriteFile(filepath.Join(p.Dir, name), []byte(files[name]), 0o644))
	}
	return err
}

// hostFile is empty if the host lacks the file.
func hostFile(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func resolvConf(dns runtime.DNS) (text string) {
	if len(dns.Searches) > 0 {
		text += "search " + strings.Join(dns.Searches, " ") + "\n"
	}
	for _, server := range dns.Servers {
		text += "nameserver " + server + "\n"
	}
	if len(dns.Options) > 0 {
		text += "options " + strings.Join(dns.Options, " ") + "\n"
	}
	return text
}

// Close removes whatever there is of the pod. The namespace stays until the
// network has let go of it.
func (p Pod) Close(ctx context.Context) error {
	attachment := cni.Attachment{ID: p.ID, Dir: p.NetworkDir}
	if p.has(Network) {
		attachment.Namespace = p.Pin(Network)
	}
	if err := p.CNI.Detach(ctx, attachment); err != nil {
		return err
	}
	if err := errors.Join(p.removePublicNetns(), p.removeCgroup()); err != nil {
		return err
	}
	return overlay.RemoveMounts(p.Dir)
}

func (p Pod) has(namespace Namespace) bool {
	var stat unix.Statfs_t
	return unix.Statfs(p.Pin(namespace), &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

// inside runs work in some of the pod's namespaces.
func (p Pod) inside(namespaces []Namespace, work func() error) error {
	return thread.RunDisposable(func() error {
		for _, namespace := range namespaces {
			pin, err := os.Open(p.Pin(namespace))
			if errors.Is(err, fs.ErrNotExist) {
				return runtime.ErrNotRunning
			} else if err != nil {
				return err
			}
			if err := errors.Join(unix.Setns(int(pin.Fd()), cloneFlags[namespace]), pin.Close()); err != nil {
				return err
			}
		}
		return work()
	})
}
