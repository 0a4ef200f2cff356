//go:build linux

// Package hostcheck asks whether this host can run an instance of tasklet, and
// whether that instance is well. It runs in taskletd, for `taskctl doctor`, and changes nothing.
package hostcheck

import (
	"context"
	"os"
	"strings"
	"time"

	"tasklet/platform_linux/backend"
	"tasklet/runtime"
	"tasklet/runtime/hostreport"
)

// timeout is what systemd, the keeper and an OCI runtime each get for an answer.
const timeout = 5 * time.Second

type checker struct {
	config backend.Config
	// inspector is nil if the cgroup root cannot be found, and inspectorErr says why.
	inspector    *backend.Inspector
	inspectorErr error
	units        []runtime.Unit
	unitsErr     error
}

// Run makes every check.
func Run(ctx context.Context, config backend.Config) (all []hostreport.Finding) {
	h := checker{config: config}
	if h.inspector, h.inspectorErr = backend.NewInspector(config); h.inspector != nil {
		defer h.inspector.Close()
		h.units, h.unitsErr = h.inspector.Units(ctx)
	}
	for _, step := range []struct {
		name string
		run  func(context.Context, *hostreport.Check)
	}{
		{"kernel", checkKernel}, {"cgroups", h.checkCgroups}, {"systemd", h.checkSystemd},
		{"oci-runtime", h.checkRuntimes}, {"cni", h.checkNetwork}, {"limits", h.checkLimits},
		{"folders", h.checkFolders}, {"keeper", h.checkKeeper}, {"leftovers", h.checkLeftovers},
	} {
		check := hostreport.Check{Name: step.name}
		bounded, cancel := context.WithTimeout(ctx, timeout)
		step.run(bounded, &check)
		cancel()
		all = append(all, check.Findings...)
	}
	return all
}

// DefaultUser checks the setting default-user, which is empty for dynamic users. The daemon
// starts without that account, since it must still look after the tasks that it has.
func DefaultUser(name string) []hostreport.Finding {
	check := hostreport.Check{Name: "configuration"}
	if err := backend.CheckUser(name); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "; ")
		check.Fail("default-user: "+cause, "add that account, or change the setting; until then, tasks that name no user fail")
	}
	return check.Findings
}

// read is empty for a file that cannot be read.
func read(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// warnOf splits one of the backend's refusals, which read "cause; remedy".
func warnOf(c *hostreport.Check, consequence string, refusal error, otherwise string) {
	cause, remedy, found := strings.Cut(refusal.Error(), "; ")
	if !found {
		remedy = otherwise
	}
	c.Warn(consequence+": "+cause, remedy)
}
