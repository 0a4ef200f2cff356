package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"tasklet/api/mtls"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/textfile"
	"tasklet/server/policy"
	"tasklet/server/resources"
)

// settings are the flags as they were given.
type settings struct {
	Socket       string
	RunDir       string
	DataDir      string
	CgroupDriver string
	CgroupRoot   string
	Resources    string
	Attributes   string
	Keeper       string
	Policy       string

	Listen, TLSDir string
	tasks          taskSettings
	disk           diskSettings
	observe        observeSettings
	devices        deviceSettings

	OCIRuntime, RuntimeHandlers         string
	CNIConfDir, CNIBinDir               string
	PauseImage, DockerConfigDir         string
	RegistryConfigDir, PullStallTimeout string
	StreamAddress, CAdvisorSocket       string
	ExecutorAddress, SELinuxLabels      string
}

// config is settings that have been checked, with absolute paths.
type config struct {
	settings
	taskConfig
	diskConfig
	observeConfig
	deviceConfig
	resources        resources.List
	attributes       []*pb.Attribute
	identity         *mtls.Identity
	policy           *policy.Policy
	handlers         map[string]string
	cniBinDirs       []string
	pullStallTimeout time.Duration
}

// flags returns the flags that set s. Each is also a key of the configuration file.
func (s *settings) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	flags.StringVar(&s.Socket, "socket", "", "where to serve the API (default "+defaults.socket+")")
	flags.StringVar(&s.Listen, "listen", "", "also serve the Task API on this TCP address, such as 0.0.0.0:5051; needs tls-dir")
	flags.StringVar(&s.TLSDir, "tls-dir", "", "directory with ca.crt, tls.crt and tls.key, as from 'taskctl certs'; read again for each connection")
	flags.StringVar(&s.Policy, "policy", "", "TOML file that limits what each client on TCP may do (default no limits)")
	flags.StringVar(&s.RunDir, "run-dir", defaults.runDir, "directory for sockets and the keeper's log")
	flags.StringVar(&s.DataDir, "data-dir", defaults.dataDir, "directory for images, sandboxes, history and frameworks")
	flags.StringVar(&s.CgroupDriver, "cgroup-driver", "auto", "auto, systemd, cgroupfs or none")
	flags.StringVar(&s.CgroupRoot, "cgroup-root", "", "cgroup or slice that holds the tasks (default /tasklet, or tasklet.slice); on Windows, a name for the instance")
	flags.StringVar(&s.Resources, "resources", "", "what tasks may ask for, such as 'cpus:4;mem:8Gi;ports:[31000-32000]', or file://PATH; the rest is detected")
	flags.StringVar(&s.Attributes, "attributes", "", "facts about the node, such as 'rack:a;level:3'")
	flags.StringVar(&s.Keeper, "keeper", "", "the keeper's program (default tasklet-keeper beside taskletd)")
	flags.StringVar(&s.OCIRuntime, "oci-runtime", "", "the program that runs containers (default crun where that works, else runc; on Windows, containerd-shim-runhcs-v1)")
	flags.StringVar(&s.RuntimeHandlers, "runtime-handlers", "", "more OCI runtimes by name, such as 'fast=/opt/bin/crun,safe=youki'")
	flags.StringVar(&s.CNIConfDir, "cni-conf-dir", defaults.cniConfDir, "directory of CNI networks; the first by name is used")
	flags.StringVar(&s.CNIBinDir, "cni-bin-dir", defaults.cniBinDir, "directories of CNI plugins, separated by commas")
	flags.StringVar(&s.PauseImage, "pause-image", "", "on Windows, the image of each pod's sandbox container (default registry.k8s.io/pause:3.10.2)")
	flags.StringVar(&s.RegistryConfigDir, "registry-config-dir", filepath.Join(defaults.configDir, "certs.d"), "directory of REGISTRY/hosts.toml files, as for containerd")
	flags.StringVar(&s.DockerConfigDir, "docker-config-dir", filepath.Join(defaults.configDir, "docker"), "directory of a config.json, as for Docker, with logins for every pull of this node")
	flags.StringVar(&s.PullStallTimeout, "pull-stall-timeout", "1m", "how long a download from a registry may make no progress")
	flags.StringVar(&s.StreamAddress, "stream-address", "127.0.0.1:0", "loopback address for CRI's exec, attach and port-forward, opened at first use")
	flags.StringVar(&s.CAdvisorSocket, "cadvisor-socket", "/run/containerd/containerd.sock",
		"where the kubelet's cAdvisor looks for containerd; a link to the socket is made there if it is free, unless this is 'none'")
	flags.StringVar(&s.SELinuxLabels, "selinux-labels", "requested", "which pods are confined on a host with SELinux: requested, for those with seLinuxOptions, or all")
	flags.StringVar(&s.ExecutorAddress, "executor-address", "",
		"loopback address for Mesos's custom executors, opened at first use (default port 5052 of an address that follows from data-dir)")
	s.tasks.addFlags(flags)
	s.disk.addFlags(flags)
	s.observe.addFlags(flags)
	s.devices.addFlags(flags)
	return flags
}

func (s settings) resolve() (config, error) {
	c := config{settings: s}
	if s.RunDir == "" || s.DataDir == "" {
		return c, errors.New("run-dir and data-dir must not be empty; leave them out for the defaults")
	}
	self, err := os.Executable()
	if err != nil {
		return c, err
	}
	c.Keeper = cmp.Or(s.Keeper, filepath.Join(filepath.Dir(self), defaults.keeper))
	if c.Socket, err = socketPath(s.Socket, s.RunDir); err != nil {
		return c, err
	}
	c.CgroupDriver = strings.ToLower(strings.TrimSpace(s.CgroupDriver))
	if !slices.Contains([]string{"auto", "systemd", "cgroupfs", "none"}, c.CgroupDriver) {
		return c, fmt.Errorf("unknown cgroup driver %q; use auto, systemd, cgroupfs or none", s.CgroupDriver)
	}
	for _, path := range []*string{&c.RunDir, &c.DataDir, &c.Keeper} {
		if *path, err = filepath.Abs(*path); err != nil {
			return c, err
		}
	}
	if c.observeConfig, err = s.observe.resolve(); err != nil {
		return c, err
	}
	if path, ok := strings.CutPrefix(s.Resources, "file://"); ok {
		if c.Resources, err = textfile.Read(path); err != nil {
			return c, fmt.Errorf("resources: %w", err)
		}
	}
	if c.resources, err = resources.Parse(c.Resources); err != nil {
		return c, err
	}
	if c.deviceConfig, err = s.devices.resolve(&c.resources); err != nil {
		return c, err
	}
	if c.taskConfig, err = s.tasks.resolve(); err != nil {
		return c, err
	}
	if c.diskConfig, err = s.disk.resolve(c.DataDir); err != nil {
		return c, err
	}
	c.attributes, err = resources.ParseAttributes(s.Attributes)
	err = cmp.Or(err, c.resolveContainers(), c.resolveRemote(), c.resolveExecutorAddress())
	return c, err
}

// resolveExecutorAddress gives each node on a host an address of its own, and the same one after a restart.
func (c *config) resolveExecutorAddress() error {
	hash := sha256.Sum256([]byte(c.DataDir))
	c.ExecutorAddress = cmp.Or(strings.TrimSpace(c.ExecutorAddress), fmt.Sprintf("127.%d.%d.1:5052", 1+hash[0]%254, hash[1]))
	if address, err := netip.ParseAddrPort(c.ExecutorAddress); err != nil || !address.Addr().IsLoopback() || address.Port() == 0 {
		return fmt.Errorf("executor-address: give a loopback address and a fixed port, such as 127.0.0.1:5052, not %q", c.ExecutorAddress)
	}
	return nil
}

func (c *config) resolveContainers() (err error) {
	if err := parseTime(&c.pullStallTimeout, "pull-stall-timeout", c.PullStallTimeout); err != nil {
		return err
	}
	if c.CAdvisorSocket = strings.TrimSpace(c.CAdvisorSocket); c.CAdvisorSocket != "none" && !strings.HasPrefix(c.CAdvisorSocket, "/") {
		return fmt.Errorf("cadvisor-socket: give an absolute path or none, not %q", c.CAdvisorSocket)
	}
	if c.SELinuxLabels = strings.TrimSpace(c.SELinuxLabels); c.SELinuxLabels != "requested" && c.SELinuxLabels != "all" {
		return fmt.Errorf("selinux-labels: give requested or all, not %q", c.SELinuxLabels)
	}
	// Only the URL's token guards a session, and the kubelet is on this host.
	if address, err := netip.ParseAddrPort(strings.TrimSpace(c.StreamAddress)); err != nil || !address.Addr().IsLoopback() {
		return fmt.Errorf("stream-address: give a loopback address and a port, such as 127.0.0.1:10010, not %q", c.StreamAddress)
	}
	c.StreamAddress, c.cniBinDirs, c.handlers = strings.TrimSpace(c.StreamAddress), splitList(c.CNIBinDir), map[string]string{}
	for _, entry := range splitList(c.RuntimeHandlers) {
		name, program, _ := strings.Cut(entry, "=")
		if name, program = strings.TrimSpace(name), strings.TrimSpace(program); name == "" || program == "" || c.handlers[name] != "" {
			return fmt.Errorf("runtime-handlers: write each as NAME=PROGRAM, and each name once, not %q", entry)
		}
		c.handlers[name] = program
	}
	return nil
}

func splitList(text string) (items []string) {
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
