package taskfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/server/dockeropts"
	"tasklet/server/model"
)

// processFields are the settings that a task can have with an image or without. They have Compose's
// names, and come after the keys "image", "env" and "secrets".
func processFields(spec *pb.TaskSpec) []field {
	return []field{
		{"env_file", func(v value) error { return readEnvFiles(v, spec.Command) }},
		{"workdir", func(v value) error { return into(parse.WorkingDirOf(spec), trimmed)(v) }},
		{"ulimits", func(v value) error { return readUlimits(v, spec) }},
		{"cap_add", capabilities(&spec.AddCapabilities)},
		{"cap_drop", capabilities(&spec.DropCapabilities)},
		{"stop_signal", into(&spec.StopSignal, trimmed)},
		{"oom_policy", into(&spec.OomPolicy, parse.OOMPolicy)},
	}
}

// isolationFields are the settings that only a container can have.
func isolationFields(c *pb.Container) []field {
	return []field{
		{"read_only", into(&c.ReadOnlyRoot, parse.Bool)},
		{"tmpfs", each(&c.Tmpfs, dockeropts.ParseTmpfs)},
		{"shm_size", into(&c.ShmBytes, parse.SizeWithUnit)},
		{"devices", each(&c.Devices, dockeropts.ParseDevice)},
		{"init", into(&c.Init, parse.Bool)},
		{"privileged", into(&c.Privileged, parse.Bool)},
		{"ambient_capabilities", into(&c.AmbientCapabilities, parse.Bool)},
		{"ignore_framework_user", into(&c.IgnoreFrameworkUser, parse.Bool)},
	}
}

// readEnvFiles lets the variables that the command has already win, and then those of a later file.
func readEnvFiles(v value, command *pb.Command) error {
	merged := &pb.Command{}
	err := v.items(model.MaxSettingEntries, func(item value) error {
		path, err := item.text()
		if err != nil {
			return err
		}
		text, err := v.file.readFile(path)
		if err != nil {
			return err
		}
		variables, err := parse.EnvFile(text)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		parse.SetVariables(merged, variables...)
		return nil
	})
	parse.SetVariables(merged, command.GetEnvironment()...)
	command.Environment = merged.GetEnvironment()
	return err
}

// capabilities also takes several in one entry, as systemd and Docker's flags do.
func capabilities(target *[]string) func(value) error {
	return func(v value) error {
		var entries []string
		err := each(&entries, parse.Verbatim)(v)
		*target = strings.Fields(strings.ReplaceAll(strings.Join(entries, " "), ",", " "))
		return err
	}
}

func readUlimits(v value, spec *pb.TaskSpec) error {
	add := func(text string) error {
		limit, err := dockeropts.ParseUlimit(text)
		if err != nil {
			return err
		}
		spec.Rlimits = append(spec.Rlimits, limit)
		return v.file.afterField()
	}
	if v.isText() && !v.isBlank() {
		return add(v.node.Value)
	}
	err := v.pairs(func(name string, v value) error {
		text, err := ulimitText(v)
		if err != nil {
			return err
		}
		return add(name + "=" + text)
	})
	// The order of a mapping's keys must not make another task.
	slices.SortFunc(spec.Rlimits, func(a, b *pb.Rlimit) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return err
}

func ulimitText(v value) (string, error) {
	if v.isText() || v.isList() {
		return v.text()
	}
	var soft, hard string
	if err := v.fields(field{"soft", into(&soft, trimmed)}, field{"hard", into(&hard, trimmed)}); err != nil {
		return "", err
	}
	if soft == "" || hard == "" {
		return "", errors.New(`give both "soft" and "hard", or one number for both`)
	}
	return soft + ":" + hard, nil
}

type processDocument struct {
	Workdir    string            `json:"workdir,omitempty"`
	Ulimits    map[string]string `json:"ulimits,omitempty"`
	CapAdd     []string          `json:"cap_add,omitempty"`
	CapDrop    []string          `json:"cap_drop,omitempty"`
	StopSignal string            `json:"stop_signal,omitempty"`
	OOMPolicy  string            `json:"oom_policy,omitempty"`
	ReadOnly   bool              `json:"read_only,omitempty"`
	Tmpfs      []string          `json:"tmpfs,omitempty"`
	ShmSize    string            `json:"shm_size,omitempty"`
	Devices    []string          `json:"devices,omitempty"`
	Init       bool              `json:"init,omitempty"`
	Privileged bool              `json:"privileged,omitempty"`

	AmbientCapabilities bool `json:"ambient_capabilities,omitempty"`
	IgnoreFrameworkUser bool `json:"ignore_framework_user,omitempty"`
}

func writeProcess(spec *pb.TaskSpec) processDocument {
	c := spec.GetContainer()
	doc := processDocument{
		Workdir:    cmp.Or(c.GetWorkingDir(), spec.GetWorkingDir()),
		Ulimits:    map[string]string{},
		CapAdd:     spec.GetAddCapabilities(),
		CapDrop:    spec.GetDropCapabilities(),
		StopSignal: spec.GetStopSignal(),
		OOMPolicy:  wordFor(parse.OOMPolicies, spec.GetOomPolicy()),
		ReadOnly:   c.GetReadOnlyRoot(),
		Init:       c.GetInit(),
		Privileged: c.GetPrivileged(),

		AmbientCapabilities: c.GetAmbientCapabilities(),
		IgnoreFrameworkUser: c.GetIgnoreFrameworkUser(),
	}
	for _, limit := range spec.GetRlimits() {
		doc.Ulimits[limit.GetName()] = dockeropts.UlimitValue(limit)
	}
	for _, tmpfs := range c.GetTmpfs() {
		doc.Tmpfs = append(doc.Tmpfs, dockeropts.FormatTmpfs(tmpfs))
	}
	for _, device := range c.GetDevices() {
		doc.Devices = append(doc.Devices, dockeropts.FormatDevice(device))
	}
	if size := c.GetShmBytes(); size > 0 {
		doc.ShmSize = dockeropts.FormatSize(size)
	}
	return doc
}
