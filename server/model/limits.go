package model

import "time"

// What a node refuses to go past. docs/api.md lists these.
const (
	MaxIDBytes        = 255
	MaxTokenBytes     = 128
	MaxTokenLife      = 10 * time.Minute
	MaxSpecBytes      = 1 << 20
	MaxFrameworkBytes = 32 << 10
	// MaxProcesses is the most PIDs that Linux has.
	MaxProcesses = 1 << 22

	MaxLiveTasks = 8192
	// MaxEndedRecords counts ended tasks that wait for an acknowledgement or for
	// their token to expire.
	MaxEndedRecords = 50_000
	MaxFrameworks   = 1024
	// MaxSubscribers is for each framework.
	MaxSubscribers = 32
	// MaxRemembered counts the torn-down frameworks whose IDs are refused.
	MaxRemembered = 128
	MaxPageTasks  = 1000
	MaxPageBytes  = 2 << 20
)
