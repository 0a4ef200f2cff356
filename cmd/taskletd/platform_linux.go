package main

import (
	"context"
	"net"
	"syscall"

	"tasklet/platform_linux/backend"
	"tasklet/platform_linux/socket"
)

func openPlatform(ctx context.Context, c config) (platform, error) {
	syscall.Umask(0o022) // tasks must be able to reach their sandboxes
	return backend.Open(ctx, backend.Config{
		Driver:        backend.DriverName(c.CgroupDriver),
		CgroupRoot:    c.CgroupRoot,
		RunDir:        c.RunDir,
		DataDir:       c.DataDir,
		KeeperProgram: c.Keeper,
	})
}

func listen(path string) (net.Listener, error) { return socket.Listen(path) }
