package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

// The views are taskctl's JSON. Programs read them: add fields, never change one.

type statusView struct {
	State       string   `json:"state"`
	Source      string   `json:"source"`
	Reason      string   `json:"reason,omitempty"`
	Message     string   `json:"message,omitempty"`
	ExitCode    *uint32  `json:"exitCode,omitempty"`
	Signal      string   `json:"signal,omitempty"`
	OutOfMemory *oomView `json:"outOfMemory,omitempty"`
}

type oomView struct {
	LimitBytes uint64 `json:"limitBytes"`
	PeakBytes  uint64 `json:"peakBytes"`
	OwnLimit   bool   `json:"ownLimit"`
}

func viewStatus(s *pb.Status) statusView {
	view := statusView{
		State:    s.GetState().String(),
		Source:   s.GetSource().String(),
		Message:  s.GetMessage(),
		ExitCode: s.ExitCode,
		Signal:   s.GetSignal().GetName(),
	}
	if s.GetReason() != pb.Reason_REASON_UNSPECIFIED {
		view.Reason = s.GetReason().String()
	}
	if oom := s.GetOutOfMemory(); oom != nil {
		view.OutOfMemory = &oomView{LimitBytes: oom.GetLimitBytes(), PeakBytes: oom.GetPeakBytes(), OwnLimit: oom.GetOwnLimit()}
	}
	return view
}

// result is how a task ended, in a word or two.
func (s statusView) result() string {
	switch {
	case s.OutOfMemory != nil:
		return "out of memory"
	case s.ExitCode != nil:
		return "exit " + strconv.FormatUint(uint64(*s.ExitCode), 10)
	case s.Reason == pb.Reason_REASON_CONTAINER_LAUNCH_FAILED.String():
		return "not started"
	default:
		return s.Signal
	}
}

type taskView struct {
	ID          string `json:"id"`
	Framework   string `json:"framework"`
	Incarnation string `json:"incarnation"`
	Name        string `json:"name,omitempty"`
	statusView
	PID        uint32            `json:"pid"`
	Cgroup     string            `json:"cgroup"`
	Sandbox    string            `json:"sandbox"`
	Image      string            `json:"image,omitempty"`
	Addresses  []string          `json:"addresses,omitempty"`
	Command    []string          `json:"command,omitempty"`
	Shell      string            `json:"shell,omitempty"`
	User       string            `json:"user,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Resources  amounts           `json:"resources"`
	Limits     amounts           `json:"limits,omitempty"`
	CreatedAt  time.Time         `json:"createdAt,omitzero"`
	StartedAt  time.Time         `json:"startedAt,omitzero"`
	FinishedAt time.Time         `json:"finishedAt,omitzero"`
	Damage     string            `json:"damage,omitempty"`
}

func viewTask(t *pb.Task) taskView {
	spec, command := t.GetSpec(), t.GetSpec().GetCommand()
	view := taskView{
		ID:          spec.GetId(),
		Framework:   t.GetFrameworkId(),
		Incarnation: t.GetIncarnation(),
		Name:        spec.GetName(),
		statusView:  viewStatus(t.GetStatus()),
		PID:         t.GetPid(),
		Cgroup:      t.GetWorkload(),
		Sandbox:     t.GetSandbox(),
		Image:       spec.GetContainer().GetImage(),
		Addresses:   t.GetAddresses(),
		Command:     command.GetArgv(),
		Shell:       command.GetShell(),
		User:        command.GetUser(),
		Env:         map[string]string{},
		Labels:      spec.GetLabels(),
		Resources:   viewResources(spec.GetResources()),
		Limits:      viewLimits(spec.GetLimits()),
		CreatedAt:   viewTime(t.GetCreateTime()),
		StartedAt:   viewTime(t.GetStartTime()),
		FinishedAt:  viewTime(t.GetFinishTime()),
		Damage:      t.GetDamage(),
	}
	for _, variable := range command.GetEnvironment() {
		view.Env[variable.GetName()] = variable.GetValue()
	}
	return view
}

func (t taskView) commandLine() string {
	words := make([]string, len(t.Command))
	for i, word := range t.Command {
		if words[i] = word; word == "" || strings.ContainsAny(word, " \"'") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return t.Shell + strings.Join(words, " ")
}

func viewTime(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// amount is a number in JSON if it is a finite scalar, and else a string.
type amount struct {
	text     string
	isNumber bool
}

func (a amount) String() string { return a.text }

func (a amount) MarshalJSON() ([]byte, error) {
	if a.isNumber {
		return []byte(a.text), nil
	}
	return json.Marshal(a.text)
}

type amounts map[string]amount

func viewResources(given []*pb.Resource) amounts {
	list, _ := resources.FromProto(given) // the node has checked them
	view := amounts{}
	for _, r := range list {
		view[r.Name] = amount{text: r.Value(), isNumber: r.Kind == resources.Scalar}
	}
	return view
}

func viewLimits(limits *pb.Limits) amounts {
	if limits == nil {
		return nil
	}
	view := amounts{}
	for name, limit := range map[string]*float64{resources.CPUs: limits.Cpus, resources.Mem: limits.Mem} {
		if limit != nil && math.IsInf(*limit, 1) {
			view[name] = amount{text: "Infinity"}
		} else if limit != nil {
			view[name] = amount{text: strconv.FormatFloat(*limit, 'f', -1, 64), isNumber: true}
		}
	}
	if limits.GetProcesses() > 0 {
		view["processes"] = amount{text: strconv.FormatUint(uint64(limits.GetProcesses()), 10), isNumber: true}
	}
	return view
}

// pairs writes a map as sorted name:value entries.
func pairs[V string | amount](values map[string]V, separator string) string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, fmt.Sprint(name, separator, values[name]))
	}
	return strings.Join(entries, " ")
}

type updateView struct {
	ID          string `json:"id"`
	Framework   string `json:"framework"`
	Incarnation string `json:"incarnation,omitempty"`
	UUID        string `json:"uuid,omitempty"`
	statusView
	LatestState string    `json:"latestState"`
	Time        time.Time `json:"time,omitzero"`
}

func viewUpdate(u *pb.Update) updateView {
	view := updateView{
		ID:          u.GetTaskId(),
		Framework:   u.GetFrameworkId(),
		Incarnation: u.GetIncarnation(),
		statusView:  viewStatus(u.GetStatus()),
		LatestState: u.GetLatestState().String(),
		Time:        viewTime(u.GetStatus().GetTime()),
	}
	if id, err := uuid.FromBytes(u.GetUuid()); err == nil {
		view.UUID = id.String()
	}
	return view
}
