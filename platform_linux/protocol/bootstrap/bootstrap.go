//go:build linux

// Package bootstrap is what a new keeper is told, and which descriptors it inherits.
// taskletd writes it, as does a keeper that upgrades itself, and the keeper reads it.
// Those can be of different releases, so fields may only be added.
package bootstrap

import (
	"maps"
	"slices"
	"strings"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/platform_linux/kernel/pins"
	"tasklet/platform_linux/kernel/proc"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// Version numbers the Boot format. A keeper reads all earlier ones.
const Version = 1

// Boot is what a keeper reads on standard input, from the daemon that starts
// it or from the keeper that it replaces.
type Boot struct {
	Version int    `json:"version"`
	Socket  string `json:"socket"`
	// LockFD is inherited, and locked for as long as the keeper lives.
	LockFD int `json:"lockFD"`
	// Service is set for a keeper that systemd starts, and that inherits no lock and no log.
	Service *Service `json:"service,omitempty"`
	// Cgroups is the parent of all workloads, and nil without cgroups.
	Cgroups *cgroup.Group `json:"cgroups,omitempty"`
	// RecordDir is empty if the keeper holds the records, beginning with Records.
	RecordDir string          `json:"recordDir,omitempty"`
	Records   record.Snapshot `json:"records,omitempty"`
	// Handles are inherited pidfds of main processes.
	Handles map[runtime.ID]proc.Handle `json:"handles,omitempty"`
	// Consoles are inherited ends of containers' streams.
	Consoles map[runtime.ID]consoleapi.Files `json:"consoles,omitempty"`
}

// Service has the files that a keeper opens for itself.
type Service struct {
	Lock string `json:"lock"`
	Log  string `json:"log"`
}

// Descriptors lists all that the keeper inherits.
func (b Boot) Descriptors() []int {
	fds := []int{b.LockFD}
	for _, handle := range b.Handles {
		fds = append(fds, int(handle))
	}
	for _, files := range b.Consoles {
		fds = slices.AppendSeq(fds, maps.Values(files))
	}
	return fds
}

// Pins is where the keeper keeps its units' exit statuses. It and LaunchDir follow from
// the socket, since a keeper that was upgraded from version 1 is told nothing more.
func (b Boot) Pins() pins.Namespace { return pins.Namespace(b.stem() + ".pins") }

// LaunchDir has the files by which keeper and launchers agree on launches, if there is no RecordDir.
func (b Boot) LaunchDir() string { return b.stem() + ".launches" }

func (b Boot) stem() string { return strings.TrimSuffix(b.Socket, ".sock") }
