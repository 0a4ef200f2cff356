package main

import (
	"os"
	"strconv"

	"tasklet/platform_windows/helpers/interrupt"
	"tasklet/platform_windows/helpers/supervisor"
	"tasklet/platform_windows/keeper"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/protocol/bootstrap"
	"tasklet/platform_windows/protocol/launchapi"
)

func run() error {
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == bootstrap.Role:
		return keeper.Main(object.Instance(args[1]))
	case len(args) == 1 && args[0] == launchapi.SupervisorRole:
		return supervisor.Main()
	case len(args) == 3 && args[0] == launchapi.InterruptRole:
		pid, err1 := strconv.Atoi(args[1])
		event, err2 := strconv.Atoi(args[2])
		if err1 == nil && err2 == nil {
			return interrupt.Main(pid, uint32(event))
		}
	}
	return errUsage
}
