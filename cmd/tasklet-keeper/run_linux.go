package main

import (
	"os"
	"runtime"

	"tasklet/platform_linux/helpers/containerinit"
	"tasklet/platform_linux/helpers/fdstore"
	"tasklet/platform_linux/helpers/holder"
	"tasklet/platform_linux/helpers/launcher"
	"tasklet/platform_linux/helpers/podinit"
	"tasklet/platform_linux/helpers/session"
	"tasklet/platform_linux/keeper"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/platform_linux/protocol/sessionapi"
)

// The launcher and the holder need main to stay on the main thread. Go promises
// that only to a program that locks the thread in an init function.
func init() {
	if os.Args[0] == launchapi.LauncherName || os.Args[0] == launchapi.HolderName {
		runtime.LockOSThread()
	}
}

func run() error {
	if os.Args[0] == launchapi.ContainerInitPath && len(os.Args) > 1 {
		containerinit.Main(os.Args[1:])
	}
	if len(os.Args) > 1 {
		return errUsage
	}
	switch os.Args[0] {
	case launchapi.LauncherName:
		launcher.Main()
	case sessionapi.ExecName, sessionapi.InputName:
		return session.Main()
	case launchapi.HolderName:
		holder.Main()
	case launchapi.FDStoreName:
		return fdstore.Main()
	case launchapi.PodInitPath:
		podinit.Main()
	}
	return keeper.Main()
}
