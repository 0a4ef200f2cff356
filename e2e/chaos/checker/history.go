// Package checker judges the history of a node under faults. It shares no code
// with the server: it knows the API's names, and what docs/internals/reliability.md promises.
//
// A history is one file of JSON lines. The clients, the faults and the tasks
// themselves all append to it, so its order is the true order of events. An
// intent is written before its call, and a result after.
package checker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	pb "tasklet/api/tasklet/v1"
)

// Kind says what an event is.
type Kind string

// The kinds. Those up to Gave have a Task: a task, a container or a pod.
const (
	// Asked has the Plan.
	Asked Kind = "asked"
	// Accepted has the Incarnation.
	Accepted Kind = "accepted"
	Refused  Kind = "refused"
	// Ran is the first act of the task's own process, and Ending its last.
	Ran    Kind = "ran"
	Ending Kind = "ending"
	// Kill is any request that lets the node end the task.
	Kill Kind = "kill"
	// Signalled says that a client is to send it its plan's Signal.
	Signalled Kind = "signalled"
	// Abandoned says that its framework is to be torn down, and is owed no more updates.
	Abandoned Kind = "abandoned"
	// Seen has a Status that a call answered, and Update one that a subscription sent.
	Seen   Kind = "seen"
	Update Kind = "update"
	Ack    Kind = "ack"
	// Reported has the UUID of an update that the node has acknowledged to the task's custom executor.
	Reported Kind = "reported"
	// Drained says that the node has no update of the task left to send.
	Drained Kind = "drained"
	// Forgotten says that the node does not know the task.
	Forgotten Kind = "forgotten"
	// Printed is the task's own word that it has written all of its Plan's Output.
	Printed Kind = "printed"
	// Output has in Text and Stderr all that the node has of the ended task's two streams.
	Output Kind = "output"
	// Overstayed says that it still ran long after a deadline, with the daemon down.
	Overstayed Kind = "overstayed"
	// Sent has in Text a digest of what a client is to send through a Stream, and Heard
	// one of what came out of it. Cut has the error that the client got instead.
	Sent  Kind = "sent"
	Heard Kind = "heard"
	Cut   Kind = "cut"
	// Holders has in Slots how many handles others had to the job of a running task, with daemon and keeper dead.
	Holders Kind = "holders"
	// Gave has in Text a pod's address.
	Gave Kind = "gave"

	// Began and Healed enclose a Fault. With a Task, it struck that one alone.
	Began  Kind = "began"
	Healed Kind = "healed"
	// Usage has the node's own count of the Slots in use.
	Usage Kind = "usage"
	// Stuck has in Text a call that never succeeded, and Note one that failed once.
	Stuck Kind = "stuck"
	Note  Kind = "note"
	// Census counts what there is of each thing, at the start and at the end.
	Census Kind = "census"
)

// Fault is something done to the node.
type Fault string

// The faults.
const (
	KillDaemon    Fault = "kill the daemon"
	KillKeeper    Fault = "kill the keeper"
	KillBoth      Fault = "kill both"
	StopDaemon    Fault = "stop the daemon"
	StopKeeper    Fault = "stop the keeper"
	Reboot        Fault = "reboot"
	NoDescriptors Fault = "exhaust descriptors"
	FullDisk      Fault = "fill a disk"
	HungRuntime   Fault = "hang the OCI runtime"
	HungPlugin    Fault = "hang the CNI plugin"
	DamageFile    Fault = "damage a file"
	DeafClient    Fault = "stop reading"
	Drain         Fault = "drain"
	DamageRecord  Fault = "damage a record"
	RemoveCgroup  Fault = "remove a cgroup"
)

// Fate is what a task does if it is left alone.
type Fate string

// The fates.
const (
	Exits       Fate = "exits"
	Crashes     Fate = "crashes"
	Overeats    Fate = "overeats"
	Stays       Fate = "stays"
	CannotStart Fate = "cannot start"
)

// Plan is what a client knows of a task beforehand.
type Plan struct {
	Fate Fate `json:",omitempty"`
	// Code is for Exits, and Signal for Crashes or for a client to send.
	Code   uint32 `json:",omitempty"`
	Signal uint32 `json:",omitempty"`
	Slots  int    `json:",omitempty"`
	// MaxTime is its time limit, and Grace the grace period of a kill.
	MaxTime time.Duration `json:",omitempty"`
	Grace   time.Duration `json:",omitempty"`
	// Restarts is how often its policy starts it again. Such a task fails each time.
	Restarts int `json:",omitempty"`
	// Queued says that it is to wait for room.
	Queued bool `json:",omitempty"`
	// OnReserved says that its resources have been reserved for it.
	OnReserved bool `json:",omitempty"`
	// Lines is how many numbers it prints.
	Lines int `json:",omitempty"`
	// Acknowledges and PartitionAware describe its framework.
	Acknowledges   bool `json:",omitempty"`
	PartitionAware bool `json:",omitempty"`
	// Image marks a task of the Task API that runs in a container.
	Image bool `json:",omitempty"`
	// CRI marks a container, and Pod a pod, which has no fate.
	CRI bool `json:",omitempty"`
	Pod bool `json:",omitempty"`
	// Executor marks a custom executor, which is judged by the tasks that are AssignedTo it.
	Executor   bool   `json:",omitempty"`
	AssignedTo string `json:",omitempty"`
	// Reservation marks what is no task, but holds its Slots from Ran to Ending.
	Reservation bool `json:",omitempty"`
}

// Output is what each run of a task prints: its name on both streams, before and after the numbers on stdout.
func (p Plan) Output(name string) (stdout, stderr string) {
	text := []byte(name + "\n")
	for number := 1; number <= p.Lines; number++ {
		text = fmt.Appendln(text, number)
	}
	return string(text) + name, name + " begins\n" + name + " ends\n"
}

// Status is what the node said of a task. Code is NoCode unless it exited.
type Status struct {
	State        pb.TaskState
	Code         int
	Signal       uint32 `json:",omitempty"`
	OOM          bool   `json:",omitempty"`
	NeverStarted bool   `json:",omitempty"`
	// Overdue gives its time limit as the cause.
	Overdue bool `json:",omitempty"`
}

// StatusOf converts a status of the Task API.
func StatusOf(s *pb.Status) Status {
	status := Status{
		State: s.GetState(), Code: NoCode, Signal: s.GetSignal().GetNumber(), OOM: s.GetReason() == pb.Reason_REASON_CONTAINER_LIMITATION_MEMORY,
		NeverStarted: s.GetReason() == pb.Reason_REASON_CONTAINER_LAUNCH_FAILED || s.GetReason() == pb.Reason_REASON_TASK_KILLED_DURING_LAUNCH,
	}
	status.Overdue = s.GetReason() == pb.Reason_REASON_MAX_COMPLETION_TIME_REACHED
	if s.GetReason() == pb.Reason_REASON_CONTAINER_LIMITATION_DISK && s.GetOutOfDisk().GetUsedBytes() == 0 { // its fetch found no room
		status.NeverStarted = true
	}
	if s.ExitCode != nil {
		status.Code = int(s.GetExitCode())
	}
	return status
}

// NoCode is the Code of a task that has not exited by itself.
const NoCode = -1

// Terminal reports whether the task has ended.
func (s Status) Terminal() bool {
	return s.State >= pb.TaskState_TASK_FINISHED && s.State != pb.TaskState_TASK_UNKNOWN
}

func (s Status) known() bool { return s.Code != NoCode || s.Signal != 0 }

// Event is one line of a history.
type Event struct {
	Kind        Kind
	Task        string         `json:",omitempty"`
	Plan        Plan           `json:",omitzero"`
	Incarnation string         `json:",omitempty"`
	Status      Status         `json:",omitzero"`
	UUID        string         `json:",omitempty"`
	Fault       Fault          `json:",omitempty"`
	Stream      Stream         `json:",omitempty"`
	Slots       int            `json:",omitempty"`
	Counts      map[string]int `json:",omitempty"`
	Text        string         `json:",omitempty"`
	Stderr      string         `json:",omitempty"`
	// Millis count from the start. The events that tasks write have none.
	Millis int64 `json:",omitempty"`

	line int
}

// Read parses a history.
func Read(r io.Reader) ([]Event, error) {
	var events []Event
	for decoder := json.NewDecoder(r); ; {
		event := Event{line: len(events) + 1}
		if err := decoder.Decode(&event); errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return nil, fmt.Errorf("line %d of the history: %w", event.line, err)
		}
		events = append(events, event)
	}
}
