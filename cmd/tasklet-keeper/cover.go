//go:build cover

package main

import (
	"os"
	"path/filepath"

	"tasklet/cmd/internal/coverage"
)

// The short-lived helpers are this program under other names. They get no
// further goroutine, since they enter a task's cgroups and take on its user.
func init() {
	if filepath.Base(os.Args[0]) == "tasklet-keeper" {
		go coverage.KeepSaving()
	}
}
