package view

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
)

// Task is a task, live or ended.
type Task struct {
	ID          string `json:"id"`
	Framework   string `json:"framework"`
	Incarnation string `json:"incarnation"`
	Name        string `json:"name,omitempty"`
	Status
	Stage      string            `json:"stage,omitempty"`
	StageAt    time.Time         `json:"stageAt,omitzero"`
	Group      string            `json:"group,omitempty"`
	Pod        string            `json:"pod,omitempty"`
	PID        uint32            `json:"pid"`
	Cgroup     string            `json:"cgroup"`
	Sandbox    string            `json:"sandbox"`
	Image      string            `json:"image,omitempty"`
	Addresses  []string          `json:"addresses,omitempty"`
	Published  []string          `json:"published,omitempty"`
	Volumes    []string          `json:"volumes,omitempty"`
	Command    []string          `json:"command,omitempty"`
	Shell      string            `json:"shell,omitempty"`
	User       string            `json:"user,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	Secrets    []string          `json:"secrets,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Resources  Amounts           `json:"resources"`
	Limits     Amounts           `json:"limits,omitempty"`
	CreatedAt  time.Time         `json:"createdAt,omitzero"`
	StartedAt  time.Time         `json:"startedAt,omitzero"`
	FinishedAt time.Time         `json:"finishedAt,omitzero"`
	Damage     string            `json:"damage,omitempty"`
	attempts
}

// OfTask converts a task.
func OfTask(t *pb.Task) Task {
	spec := t.GetSpec()
	command := t.GetSpec().GetCommand()
	view := Task{
		ID: spec.GetId(), Framework: t.GetFrameworkId(), Incarnation: t.GetIncarnation(), Name: spec.GetName(),
		Status: OfStatus(t.GetStatus()), StageAt: Time(t.GetStageTime()), Group: t.GetGroup(), Pod: t.GetPod(),
		PID: t.GetPid(), Cgroup: t.GetWorkload(), Sandbox: t.GetSandbox(),
		Image: spec.GetContainer().GetImage(), Addresses: t.GetAddresses(),
		Command: command.GetArgv(), Shell: command.GetShell(), User: cmp.Or(t.GetUser(), command.GetUser()), Env: map[string]string{},
		Labels: spec.GetLabels(), Resources: ofResources(spec.GetResources()), Limits: ofLimits(spec.GetLimits()),
		CreatedAt: Time(t.GetCreateTime()), StartedAt: Time(t.GetStartTime()), FinishedAt: Time(t.GetFinishTime()),
		Damage: t.GetDamage(), attempts: attemptsOf(t),
	}
	if t.GetStage() != pb.LaunchStage_LAUNCH_STAGE_UNSPECIFIED {
		view.Stage = word(t.GetStage(), "LAUNCH_STAGE_")
	}
	for _, port := range slices.Concat(spec.GetContainer().GetPortMappings(), t.GetGroupSettings().GetPortMappings()) {
		view.Published = append(view.Published, parse.FormatPortMapping(port))
	}
	view.Volumes = volumesOf(t)
	for _, variable := range command.GetEnvironment() {
		if variable.GetSecret() {
			view.Secrets = append(view.Secrets, variable.GetName())
		} else {
			view.Env[variable.GetName()] = variable.GetValue()
		}
	}
	return view
}

// volumesOf writes each of a task's volumes as --volume takes it.
func volumesOf(t *pb.Task) (volumes []string) {
	add := func(source, target string, readOnly bool) {
		volume := source + ":" + target
		if readOnly {
			volume += ":ro"
		}
		volumes = append(volumes, volume)
	}
	for _, mount := range t.GetSpec().GetVolumes() {
		add(mount.GetName(), mount.GetPath(), mount.GetReadOnly())
	}
	for _, mount := range t.GetSpec().GetContainer().GetVolumes() {
		add(cmp.Or(mount.GetHostPath(), "./"+mount.GetSandboxPath()), mount.GetContainerPath(), mount.GetReadOnly())
	}
	return volumes
}

// CommandLine is the command as one would type it.
func (t Task) CommandLine() string {
	words := make([]string, len(t.Command))
	for i, word := range t.Command {
		words[i] = word
		if word == "" || strings.ContainsAny(word, " \"'") {
			words[i] = Quote(word)
		}
	}
	return t.Shell + strings.Join(words, " ")
}

// Quote makes a word safe from a POSIX shell.
func Quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// Runs is the best that can be said of what a task runs.
func (t Task) Runs() string { return cmp.Or(t.CommandLine(), t.Image, t.Name, "(damaged record)") }

// PIDText is empty for a task that has no process.
func (t Task) PIDText() string {
	if t.PID == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(t.PID), 10)
}
