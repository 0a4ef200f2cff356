//go:build linux

package oci

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go/features"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/cgroup"
	"tasklet/runtime"
)

// Runtimes finds OCI runtimes when they are needed, so that one installed later is found too.
type Runtimes struct {
	// Default is empty for crun where that works, and else runc.
	Default string
	// Named has programs by their handlers' names. "crun" and "runc" need no entry.
	Named map[string]string

	// recursiveReadOnly remembers each program's answer.
	recursiveReadOnly sync.Map
}

var wellKnown = []string{"crun", "runc"}

// WellKnown reports whether a program keeps nothing of a container but its
// cgroup and a folder of state.
func WellKnown(program string) bool { return slices.Contains(wellKnown, filepath.Base(program)) }

// Find returns a handler's program.
func (r *Runtimes) Find(handler string) (string, error) {
	var candidates []string
	switch {
	case handler == "" && r.Default != "":
		candidates = []string{r.Default}
	case handler == "":
		candidates = wellKnown
	case r.Named[handler] != "":
		candidates = []string{r.Named[handler]}
	case slices.Contains(wellKnown, handler):
		candidates = []string{handler}
	default:
		return "", runtime.Refuse("unknown runtime handler %.100q; name its program in --runtime-handlers", handler)
	}
	hint := ""
	for _, name := range candidates {
		program, err := exec.LookPath(name)
		if err == nil && filepath.Base(program) == "crun" && cgroup.Hybrid() {
			hint = " that works here: crun refuses hybrid cgroups"
		} else if err == nil {
			return filepath.Abs(program)
		}
	}
	return "", runtime.Refuse("found no OCI runtime %q%s; install runc or crun, or set --oci-runtime", candidates, hint)
}

// Handlers lists those whose programs are there.
func (r *Runtimes) Handlers(ctx context.Context) (handlers []runtime.Handler) {
	names := slices.AppendSeq(append([]string{""}, wellKnown...), maps.Keys(r.Named))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if program, err := r.Find(name); err == nil {
			handlers = append(handlers, runtime.Handler{Name: name, RecursiveReadOnly: r.RecursiveReadOnly(ctx, program)})
		}
	}
	return handlers
}

// RecursiveReadOnly reports whether both the program and the kernel can do that.
// A runtime that cannot would pass over the option.
func (r *Runtimes) RecursiveReadOnly(ctx context.Context, program string) bool {
	if known, ok := r.recursiveReadOnly.Load(program); ok {
		return known == true
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	var offered features.Features
	ask := exec.CommandContext(ctx, program, "features")
	ask.WaitDelay = time.Second
	text, err := ask.Output()
	can := err == nil && json.Unmarshal(text, &offered) == nil && slices.Contains(offered.MountOptions, "rro") &&
		!errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS)
	r.recursiveReadOnly.Store(program, can)
	return can
}
