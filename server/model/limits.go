package model

import "time"

// What a node refuses to go past. docs/reference/limits.md lists these.
const (
	MaxIDBytes    = 255
	MaxTokenBytes = 128
	MaxTokenLife  = 10 * time.Minute
	MaxSpecBytes  = 1 << 20
	// MaxLabels is for a task, a pod or a container. Every listing has them all.
	MaxLabels         = 4096
	MaxFrameworkBytes = 32 << 10
	// MaxProcesses is the most PIDs that Linux has.
	MaxProcesses = 1 << 22

	MaxURIs             = 256
	MaxGroupTasks       = 64
	MaxGroupVolumes     = 16
	MaxTaskVolumes      = 64
	MaxVolumeOwnerBytes = 512
	MaxPortMappings     = 4096
	// MaxSettingEntries is for a task's capabilities, and for its devices and tmpfs mounts.
	MaxSettingEntries = 256
	// MaxAllocationBytes bounds updated resources, which must fit in the notes.
	MaxAllocationBytes = 16 << 10
	MinCheckInterval   = 100 * time.Millisecond
	// MaxCheckOutputBytes is what is kept of a try that failed.
	MaxCheckOutputBytes = 1 << 10
	// MaxReports is how many updates of its checks a task holds for its framework.
	MaxReports = 8
	// MaxPastAttempts is how many earlier attempts a task can tell of.
	MaxPastAttempts = 10
	MinOutputBytes  = 64 << 10
	MaxOutputFiles  = 100
	// MaxSessions counts the execs and attachments of the Task API.
	MaxSessions = 512
	// MaxResumeTimeout bounds how long a session waits for a client that has been cut off.
	MaxResumeTimeout = 10 * time.Minute

	// MaxExecutorTasks counts the live tasks of one custom executor.
	MaxExecutorTasks = 1024
	// MaxExecutorUpdateBytes is for one update, and MaxExecutorBacklogBytes for those of a task that its
	// framework has yet to acknowledge. In base64 the two together fit in the task's notes.
	MaxExecutorUpdateBytes  = 20 << 10
	MaxExecutorBacklogBytes = 22 << 10
	// MaxMessageBytes is for one message between a scheduler and an executor.
	MaxMessageBytes = 1 << 20
	// MaxReservedResources counts each resource of each reservation.
	MaxReservedResources = 1024
	// MaxOperations counts those whose token has not expired, or whose status is not acknowledged.
	MaxOperations = 4096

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
