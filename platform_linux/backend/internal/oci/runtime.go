//go:build linux

package oci

import (
	"context"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/cgroups/v3"

	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
	"tasklet/runtime/capped"
)

// Runtimes finds OCI runtimes when they are needed, so that one installed later is found too.
type Runtimes struct {
	// Default is empty for crun where that works, and else runc.
	Default string
	// Named has programs by their handlers' names. "crun" and "runc" need no entry.
	Named map[string]string
	// Systemd is true if a runtime must have systemd make its cgroups.
	Systemd bool
}

var wellKnown = []string{"crun", "runc"}

// WellKnown reports whether a program keeps nothing of a container but its
// cgroup and a folder of state.
func WellKnown(program string) bool { return slices.Contains(wellKnown, filepath.Base(program)) }

// Find returns a handler's program.
func (r Runtimes) Find(handler string) (string, error) {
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
		switch isCrun := filepath.Base(program) == "crun"; {
		case err != nil:
		case isCrun && cgroups.Mode() == cgroups.Hybrid:
			hint = " that works here: crun refuses hybrid cgroups"
		case isCrun && r.Systemd && lacks(program, "SYSTEMD"):
			hint = " that works here: " + program + " was built without systemd"
		case isCrun && cgroup.Top().Unified && lacks(program, "EBPF"):
			hint = " that works here: " + program + " was built without eBPF, which device rules need on cgroup v2"
		default:
			return filepath.Abs(program)
		}
	}
	remedy := "install runc or crun, or set --oci-runtime"
	if handler != "" {
		remedy = "install it, or give the handler another program in --runtime-handlers"
	}
	return "", runtime.Refuse("found no OCI runtime %q%s; %s", candidates, hint, remedy)
}

// versions remembers what each crun says of itself.
var versions sync.Map

// lacks is false if that cannot be told.
func lacks(crun, feature string) bool {
	version, known := versions.Load(crun)
	if !known {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		text := &capped.Buffer{Max: 4 << 10}
		command := exec.CommandContext(ctx, crun, "--version")
		command.Stdout = text
		if command.Run() != nil {
			return false
		}
		version, _ = versions.LoadOrStore(crun, string(text.Bytes))
	}
	return !strings.Contains(version.(string), "+"+feature)
}

// Handlers names those whose programs are there.
func (r Runtimes) Handlers() []string {
	names := slices.AppendSeq(append([]string{""}, wellKnown...), maps.Keys(r.Named))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		_, err := r.Find(name)
		return err != nil
	})
}
