package selector

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/view"
)

type predicate func(view.Task) bool

// Filter keeps the tasks that match every label, and one value of each other key.
type Filter struct {
	// NeedsEnded is true if it asks of how tasks are, or how they ended.
	NeedsEnded bool
	predicates map[string][]predicate
}

var filters = map[string]func(value string) (predicate, error){
	"id":    textual(func(t view.Task, value string) bool { return strings.HasPrefix(t.ID, value) }),
	"group": textual(func(t view.Task, value string) bool { return t.Group != "" && strings.HasPrefix(t.Group, value) }),
	"pod": textual(func(t view.Task, value string) bool {
		return t.Pod != "" && (strings.HasPrefix(t.Pod, value) || namesPod(value, t.Labels))
	}),
	"name":  textual(func(t view.Task, value string) bool { return strings.Contains(t.Name, value) }),
	"image": textual(func(t view.Task, value string) bool { return t.Image != "" && strings.Contains(t.Image, value) }),
	"label": textual(func(t view.Task, value string) bool {
		name, wanted, exact := strings.Cut(value, "=")
		actual, has := t.Labels[name]
		return has && (!exact || actual == wanted)
	}),
	"state":  named("TASK_", pb.TaskState_value, func(t view.Task) string { return t.State }),
	"reason": named("REASON_", pb.Reason_value, func(t view.Task) string { return t.Reason }),
	"health": named("", map[string]int32{"HEALTHY": 1, "UNHEALTHY": 2, "NONE": 3}, func(t view.Task) string { return strings.ToUpper(cmp.Or(t.Health(), "none")) }),
	"exit": func(value string) (predicate, error) {
		code, err := strconv.ParseUint(value, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("%q is not an exit code", value)
		}
		return func(t view.Task) bool { return t.ExitCode != nil && uint64(*t.ExitCode) == code }, nil
	},
}

// FilterKeys lists what a filter can ask of.
func FilterKeys() []string { return slices.Sorted(maps.Keys(filters)) }

func textual(matches func(t view.Task, value string) bool) func(string) (predicate, error) {
	return func(value string) (predicate, error) {
		return func(t view.Task) bool { return matches(t, value) }, nil
	}
}

// named takes a name in any case, with or without its prefix.
func named(prefix string, names map[string]int32, of func(view.Task) string) func(string) (predicate, error) {
	return func(value string) (predicate, error) {
		name := prefix + strings.TrimPrefix(strings.ToUpper(strings.ReplaceAll(value, "-", "_")), prefix)
		if names[name] != 0 {
			return func(t view.Task) bool { return of(t) == name }, nil
		}
		var known []string
		for _, name := range slices.Sorted(maps.Keys(names)) {
			if names[name] != 0 {
				known = append(known, strings.ToLower(strings.TrimPrefix(name, prefix)))
			}
		}
		return nil, fmt.Errorf("use one of %s", strings.Join(known, ", "))
	}
}

// NewFilter reads terms of the form KEY=VALUE.
func NewFilter(terms []string) (Filter, error) {
	f := Filter{predicates: map[string][]predicate{}}
	for _, term := range terms {
		key, value, found := strings.Cut(term, "=")
		key = strings.ToLower(strings.TrimSpace(key))
		if key == "status" { // as docker calls it
			key = "state"
		}
		if !found || filters[key] == nil {
			return f, fmt.Errorf("the filter %q: write KEY=VALUE, with one of the keys %s", term, strings.Join(FilterKeys(), ", "))
		}
		t, err := filters[key](strings.TrimSpace(value))
		if err != nil {
			return f, fmt.Errorf("the filter %q: %w", term, err)
		}
		f.NeedsEnded = f.NeedsEnded || key == "state" || key == "reason" || key == "exit"
		if key == "label" {
			key = term
		}
		f.predicates[key] = append(f.predicates[key], t)
	}
	return f, nil
}

// Matches reports whether a task matches.
func (f Filter) Matches(task view.Task) bool {
	for _, predicates := range f.predicates {
		if !slices.ContainsFunc(predicates, func(t predicate) bool { return t(task) }) {
			return false
		}
	}
	return true
}
