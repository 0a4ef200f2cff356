//go:build windows

// Package launchapi is what taskletd has the keeper start, and what a helper is told and
// answers. All three link it, and it has only types and names.
package launchapi

import (
	"encoding/json"
	"time"

	"tasklet/platform_windows/kernel/process"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// Plan is what the keeper is to start.
type Plan struct {
	process.Command
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Console takes the place of those files.
	Console *record.Console `json:"console,omitempty"`

	runtime.Limits
	// MaxTime is for the keeper to put on record.
	MaxTime time.Duration `json:"maxTime,omitempty"`

	Container *record.Container `json:"container,omitempty"`
	// Supervised, with a Container, is the input of a container's supervisor, which the
	// command is. It answers with Started or an error, and closes its output.
	Supervised json.RawMessage `json:"supervised,omitempty"`
}

// Started is a supervisor's answer when its container's process runs.
const Started = "started"
