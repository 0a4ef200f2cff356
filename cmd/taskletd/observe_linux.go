package main

import (
	"net"
	"path/filepath"

	"tasklet/platform_linux/backend/service"
)

// listenDebug is always open to root, since a restart would end what is to be profiled.
func listenDebug(runDir string) (net.Listener, error) {
	return service.Listen(filepath.Join(runDir, "debug.sock"))
}
