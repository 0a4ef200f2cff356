package main

import (
	"os"

	"tasklet/platform_linux/launcher"
	"tasklet/platform_linux/reaper"
)

func run() error {
	if os.Args[0] == launcher.Name {
		launcher.Main()
	}
	return reaper.Main()
}
