package view

import (
	"fmt"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/cmd/taskctl/internal/text"
)

// attempts is the part of a task that tells of its attempts, and of what it waits for.
type attempts struct {
	Restart   string    `json:"restart,omitempty"`
	Restarts  uint32    `json:"restarts"`
	RestartAt time.Time `json:"restartAt,omitzero"`
	OnTrial   bool      `json:"onTrial,omitempty"`
	Attempts  []Attempt `json:"attempts,omitempty"`
	Queue     *queue    `json:"queue,omitempty"`
	Usage     *Usage    `json:"usage,omitempty"`
}

// Attempt is a run of a task that another has followed.
type Attempt struct {
	Number uint32 `json:"number"`
	Status
	StartedAt  time.Time `json:"startedAt,omitzero"`
	FinishedAt time.Time `json:"finishedAt"`
	Usage      *Usage    `json:"usage,omitempty"`
}

type queue struct {
	Position uint32 `json:"position"`
	Lacks    string `json:"lacks,omitempty"`
}

// Usage is what processes that have ended used.
type Usage struct {
	CPUSeconds      float64 `json:"cpuSeconds"`
	MemoryPeakBytes uint64  `json:"memoryPeakBytes"`
}

func attemptsOf(t *pb.Task) attempts {
	view := attempts{
		Restart:   parse.RestartPolicyText(t.GetSpec().GetRestartPolicy()),
		Restarts:  t.GetRestarts(),
		RestartAt: Time(t.GetRestartTime()),
		OnTrial:   t.GetOnTrial(),
		Usage:     ofUsage(t.GetUsage()),
	}
	if place := t.GetQueue(); place != nil {
		view.Queue = &queue{Position: place.GetPosition(), Lacks: place.GetLacks()}
	}
	for _, a := range t.GetAttempts() {
		view.Attempts = append(view.Attempts, Attempt{
			Number: a.GetNumber(), Status: OfStatus(a.GetStatus()), Usage: ofUsage(a.GetUsage()),
			StartedAt: Time(a.GetStartTime()), FinishedAt: Time(a.GetStatus().GetTime()),
		})
	}
	return view
}

func ofUsage(u *pb.Usage) *Usage {
	if u == nil {
		return nil
	}
	return &Usage{CPUSeconds: u.GetCpuTime().AsDuration().Seconds(), MemoryPeakBytes: u.GetMemoryPeakBytes()}
}

// Text is empty for nil.
func (u *Usage) Text() string {
	switch {
	case u == nil:
		return ""
	case u.MemoryPeakBytes == 0:
		return fmt.Sprintf("%.3f s of CPU", u.CPUSeconds)
	default:
		return fmt.Sprintf("%.3f s of CPU, at most %s of memory", u.CPUSeconds, text.Bytes(u.MemoryPeakBytes))
	}
}

// RestartsText is empty for a task that has neither a restart policy nor restarts.
func (t Task) RestartsText() string {
	if t.Restart == "" && t.Restarts == 0 {
		return ""
	}
	return fmt.Sprint(t.Restarts)
}

// WaitsFor says in a few words what keeps a task from starting, if it is queued or in its back-off.
func (t Task) WaitsFor() string {
	switch {
	case t.Queue != nil && t.Queue.Lacks != "":
		return fmt.Sprintf("%s (#%d)", t.Queue.Lacks, t.Queue.Position)
	case t.Queue != nil:
		return fmt.Sprintf("its turn (#%d)", t.Queue.Position)
	case !t.RestartAt.IsZero():
		return "restart in " + text.Span(max(time.Until(t.RestartAt), 0))
	default:
		return ""
	}
}
