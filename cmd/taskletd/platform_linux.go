package main

import (
	"context"
	"net"
	"syscall"

	"tasklet/platform_linux/backend"
	"tasklet/platform_linux/cni"
	"tasklet/platform_linux/socket"
	"tasklet/platform_linux/systemd"
)

func openPlatform(ctx context.Context, c config) (platform, error) {
	syscall.Umask(0o022) // tasks must be able to reach their sandboxes
	return backend.Open(ctx, backend.Config{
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
	})
}

func listen(path string) (net.Listener, error) {
	if listener, err := systemd.ActivatedListener(); listener != nil || err != nil {
		return listener, err
	}
	return socket.Listen(path)
}

func supervise(ctx context.Context, probe func() string) { systemd.Supervise(ctx, probe) }
