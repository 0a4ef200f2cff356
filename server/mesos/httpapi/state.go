package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"tasklet/server/mesos/master"
)

// stateEndpoints are those that give a part of the state as JSON. As in Mesos, some take a filter in the query.
var stateEndpoints = map[string]handler{
	"/state": func(w http.ResponseWriter, r request) error { return writeJSON(w, r.master.State(r.principal)) },
	"/state-summary": func(w http.ResponseWriter, r request) error {
		return writeJSON(w, r.master.State(r.principal).Summary())
	},
	"/roles": func(w http.ResponseWriter, r request) error {
		return writeJSON(w, map[string][]master.RoleState{"roles": r.master.Roles(r.principal)})
	},
	"/slaves": func(w http.ResponseWriter, r request) error {
		agents := slices.DeleteFunc(r.master.State(r.principal).Agents, func(a master.AgentState) bool { return r.excludes("slave_id", a.ID) })
		return writeJSON(w, map[string][]master.AgentState{"slaves": agents, "recovered_slaves": {}})
	},
	"/frameworks": func(w http.ResponseWriter, r request) error {
		return writeJSON(w, map[string][]master.FrameworkState{"frameworks": r.frameworks(), "completed_frameworks": {}, "unregistered_frameworks": {}})
	},
	"/tasks": serveTasks,
}

// excludes reports whether the query has a filter that a value does not pass.
func (r request) excludes(filter, value string) bool {
	return cmp.Or(r.URL.Query().Get(filter), value) != value
}

func (r request) frameworks() []master.FrameworkState {
	return slices.DeleteFunc(r.master.State(r.principal).Frameworks, func(f master.FrameworkState) bool { return r.excludes("framework_id", f.ID) })
}

// number reads a parameter of the query.
func (r request) number(name string, otherwise int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s must be a whole number, not %.80q", name, text)
	}
	return number, nil
}

func serveTasks(w http.ResponseWriter, r request) error {
	const defaultLimit = 100
	limit, limitErr := r.number("limit", defaultLimit)
	offset, offsetErr := r.number("offset", 0)
	if err := cmp.Or(limitErr, offsetErr); err != nil {
		return err
	}
	tasks := []master.TaskState{}
	for _, f := range r.frameworks() {
		tasks = append(tasks, slices.Concat(f.Tasks, f.UnreachableTasks, f.CompletedTasks)...)
	}
	if id := r.URL.Query().Get("task_id"); id != "" {
		tasks = slices.DeleteFunc(tasks, func(t master.TaskState) bool { return t.ID != id })
	}
	slices.SortStableFunc(tasks, func(a, b master.TaskState) int { return cmp.Compare(a.Statuses[0].Timestamp, b.Statuses[0].Timestamp) })
	if r.URL.Query().Get("order") != "asc" {
		slices.Reverse(tasks)
	}
	tasks = tasks[min(max(offset, 0), int64(len(tasks))):]
	if limit >= 0 {
		tasks = tasks[:min(limit, int64(len(tasks)))]
	}
	return writeJSON(w, map[string][]master.TaskState{"tasks": tasks})
}

func serveTeardown(w http.ResponseWriter, r request) error {
	const maxFormBytes = 4 << 10
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	id := r.PostFormValue("frameworkId")
	if id == "" {
		return errors.New("the body must be the form frameworkId=ID")
	}
	return r.master.Teardown(r.Context(), r.principal, id)
}
