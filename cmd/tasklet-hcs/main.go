//go:build windows

// Command tasklet-hcs is the supervisor of one container on Windows. The keeper starts it.
// It is a program of its own so that the keeper need not link the client of the shim.
package main

import (
	"fmt"
	"os"

	"tasklet/cmd/internal/version"
	"tasklet/platform_windows/helpers/hcssupervisor"
	"tasklet/platform_windows/protocol/launchapi"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "--version":
		fmt.Println("tasklet-hcs version", version.Version)
	case len(args) == 1 && args[0] == launchapi.HCSSupervisorRole:
		if hcssupervisor.Main() != nil { // It has told the keeper why.
			os.Exit(1)
		}
	default:
		fmt.Fprintln(os.Stderr, "tasklet-hcs: it is started for each container by tasklet-keeper, and takes no argument but --version")
		os.Exit(2)
	}
}
