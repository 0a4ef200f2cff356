//go:build linux

package launchapi

import (
	"syscall"
	"time"

	"tasklet/runtime/record"
)

// Plan is what a launcher is to do.
type Plan struct {
	Workload string   `json:"workload,omitempty"`
	Entry    Entry    `json:"entry"`
	Program  string   `json:"program"`
	Argv     []string `json:"argv"`
	Env      []string `json:"env"`
	Dir      string   `json:"dir"`
	Stdout   string   `json:"stdout"`
	Stderr   string   `json:"stderr"`
	User     *User    `json:"user,omitempty"`
	OOMScore int      `json:"oomScore"`
	// WorkDir, if set, is entered from Dir with the rights of User.
	WorkDir string   `json:"workDir,omitempty"`
	Rlimits []Rlimit `json:"rlimits,omitempty"`
	// AmbientCapabilities are kept through the change of user, and DropCapabilities leave the bounding set.
	AmbientCapabilities []uintptr `json:"ambientCapabilities,omitempty"`
	DropCapabilities    []uintptr `json:"dropCapabilities,omitempty"`
	// StopSignal and SurviveOOM are for the keeper to put on record.
	StopSignal int  `json:"stopSignal,omitempty"`
	SurviveOOM bool `json:"surviveOOM,omitempty"`
	// Binds are mounted before Dir and Program are looked up.
	Binds []Bind `json:"binds,omitempty"`
	// Replace has, by the paths of files of the host, the files that the task is to see there.
	Replace map[string]string `json:"replace,omitempty"`
	// Reveal is a directory that the task must be able to reach by its path. It counts only with Replace.
	Reveal          string `json:"reveal,omitempty"`
	NoNewPrivileges bool   `json:"noNewPrivileges,omitempty"`
	// PermissionRemedy is added to the error if the user may not run the program.
	PermissionRemedy string `json:"permissionRemedy,omitempty"`
	// Grace and MaxTime are for the keeper to put on record.
	Grace   time.Duration `json:"grace,omitempty"`
	MaxTime time.Duration `json:"maxTime,omitempty"`
	// Stdin is empty for /dev/null.
	Stdin string `json:"stdin,omitempty"`
	// Container, if set, has the launcher run the OCI runtime. Program is
	// then empty, so a keeper that knows no containers runs nothing.
	Container *record.Container `json:"container,omitempty"`
	// Console is what the keeper is to hold for a task without an image.
	Console *record.Console `json:"console,omitempty"`
	// Terminal says that standard input is to be the controlling terminal.
	Terminal bool `json:"terminal,omitempty"`
	// Network is the pin of a namespace to join, which has Addresses.
	Network   string   `json:"network,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}

// Rlimit is a call of setrlimit(2). Name is for messages.
type Rlimit struct {
	Name     string `json:"name"`
	Resource int    `json:"resource"`
	Soft     uint64 `json:"soft"`
	Hard     uint64 `json:"hard"`
}

// Bind is a folder of the host that the task is to see at Name, a path beneath Dir with no link in it.
type Bind struct {
	Source   string `json:"source"`
	Dir      string `json:"dir"`
	Name     string `json:"name"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// Entry is the way into a workload. With no field set, the launcher has been put there already.
type Entry struct {
	// Move has cgroups for the whole launcher to move into. That works on any
	// host but waits about 10 ms, so no ordinary launch uses it.
	Move []string `json:"move,omitempty"`
	// Enter has v1 cgroups for the launching thread to move into.
	Enter []string `json:"enter,omitempty"`
	// Return has the launcher's own v1 cgroups. With them it forks the
	// task as the keeper's child, returns, and serves again: starting a Go
	// program costs more than all the rest of a launch.
	Return []string `json:"return,omitempty"`
	// CloneInto is a v2 cgroup for a child to be born in. Go cannot make that
	// child the keeper's at once, so it passes to the keeper when the launcher exits.
	CloneInto string `json:"cloneInto,omitempty"`
}

// Forks is false if the launcher itself becomes the task.
func (e Entry) Forks() bool { return len(e.Return) > 0 || e.CloneInto != "" }

// WithoutFork is the way into the same workload for a launcher that is to become the task.
func (e Entry) WithoutFork() Entry {
	if e.CloneInto != "" {
		return Entry{Move: []string{e.CloneInto}}
	}
	e.Return = nil
	return e
}

// User is whom a task runs as.
type User struct {
	UID    int   `json:"uid"`
	GID    int   `json:"gid"`
	Groups []int `json:"groups"`
}

// Credential is the same in Go's terms.
func (u User) Credential() *syscall.Credential {
	credential := &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}
	for _, group := range u.Groups {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	return credential
}

// Report is a launcher's answer. One that became the task just hangs up.
type Report struct {
	record.Report
	// Reusable says that it waits for another plan.
	Reusable bool `json:"reusable,omitempty"`
}
