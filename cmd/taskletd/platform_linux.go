package main

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"tasklet/platform_linux/backend"
	"tasklet/platform_linux/cni"
	"tasklet/platform_linux/files"
	"tasklet/platform_linux/socket"
	"tasklet/platform_linux/systemd"
)

var defaults = hostDefaults{
	socket: "tasklet.sock in the run folder", keeper: "tasklet-keeper",
	runDir: "/run/tasklet", dataDir: "/var/lib/tasklet", configDir: "/etc/tasklet",
}

var hostDisk = files.Disk

func openPlatform(ctx context.Context, c config) (platform, error) {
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

		OCIRuntime:        c.OCIRuntime,
		Handlers:          c.handlers,
		Network:           cni.Network{ConfDir: c.CNIConfDir, BinDirs: c.cniBinDirs},
		RegistryConfigDir: c.RegistryConfigDir,
		PullStallTimeout:  c.pullStallTimeout,
	}
}

func listen(path string) (net.Listener, error) {
	if listener, err := systemd.ActivatedListener(); listener != nil || err != nil {
		return listener, err
	}
	return socket.Listen(path)
}

func socketPath(given, runDir string) (string, error) {
	return filepath.Abs(cmp.Or(strings.TrimPrefix(given, "unix://"), filepath.Join(runDir, "tasklet.sock")))
}

func addServiceFlags(*pflag.FlagSet) {}

func host(ctx context.Context, _ config, run daemon) error {
	return run(ctx, os.Stderr, func(probe func() string) { go systemd.Supervise(ctx, probe) })
}
