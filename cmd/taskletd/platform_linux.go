package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"tasklet/platform_linux/backend"
	"tasklet/platform_linux/backend/service"
	"tasklet/platform_linux/kernel/files"
)

var defaults = hostDefaults{
	socket: "tasklet.sock in the run directory", keeper: "tasklet-keeper",
	runDir: "/run/tasklet", dataDir: "/var/lib/tasklet", configDir: "/etc/tasklet",
	cniConfDir: "/etc/cni/net.d", cniBinDir: "/opt/cni/bin,/usr/lib/cni,/usr/libexec/cni",
}

var hostDisk = files.Disk

func openPlatform(ctx context.Context, c config) (platform, error) {
	if c.PauseImage != "" {
		return nil, errors.New("pause-image is for Windows, since a pod on Linux needs none; leave it out")
	}
	syscall.Umask(0o022) // tasks must be able to reach their sandboxes
	return backend.Open(ctx, backendConfig(c))
}

func backendConfig(c config) backend.Config {
	return backend.Config{
		Driver:        backend.DriverName(c.CgroupDriver),
		CgroupRoot:    c.CgroupRoot,
		RunDir:        c.RunDir,
		DataDir:       c.DataDir,
		KeeperProgram: c.Keeper,
		DynamicUsers:  c.dynamicUsers,
		ProcessLimit:  backend.ProcessLimit{Count: c.processCount, Share: c.processShare},

		OCIRuntime:        c.OCIRuntime,
		Handlers:          c.handlers,
		Network:           backend.NewNetwork(c.CNIConfDir, c.cniBinDirs),
		CDIDirs:           c.cdiDirs,
		RegistryConfigDir: c.RegistryConfigDir,
		DockerConfigDir:   c.DockerConfigDir,
		PullStallTimeout:  c.pullStallTimeout,
	}
}

func listen(path string) (net.Listener, error) {
	if listener, err := service.ActivatedListener(); listener != nil || err != nil {
		return listener, err
	}
	return service.Listen(path)
}

func socketPath(given, runDir string) (string, error) {
	return filepath.Abs(cmp.Or(strings.TrimPrefix(given, "unix://"), filepath.Join(runDir, "tasklet.sock")))
}

func addServiceFlags(*pflag.FlagSet) {}

func host(ctx context.Context, _ config, run daemon) error {
	return run(ctx, os.Stderr, func(probe func() string) { go service.Supervise(ctx, probe) })
}

// linkForCAdvisor is called only for a kubelet, so that on any other node nothing takes containerd's place.
func linkForCAdvisor(c config) {
	if c.CAdvisorSocket == "none" {
		return
	}
	if err := service.Link(c.CAdvisorSocket, c.Socket); err != nil {
		slog.Warn("the kubelet's cAdvisor will not know the containers; stop containerd and restart the kubelet, or turn on its PodAndContainerStatsFromCRI", "error", err)
	}
}

func unlinkForCAdvisor(c config) error { return service.Unlink(c.CAdvisorSocket, c.Socket) }
