package main

import (
	"os"
	"strconv"

	"tasklet/platform_windows/hcs"
	"tasklet/platform_windows/object"
	"tasklet/platform_windows/process"
	"tasklet/platform_windows/watcher"
)

func run() error {
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == watcher.Role:
		return watcher.Main(object.Instance(args[1]))
	case len(args) == 1 && args[0] == hcs.SupervisorRole:
		return hcs.Supervise(hcs.Host{})
	case len(args) == 2 && args[0] == process.InterruptRole:
		if pid, err := strconv.Atoi(args[1]); err == nil {
			return process.Interrupt(pid)
		}
	}
	return errUsage
}
