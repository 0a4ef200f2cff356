//go:build linux

package hostcheck

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"tasklet/platform_linux/backend"
	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/runtime/hostreport"
)

func (h checker) checkRuntimes(ctx context.Context, c *hostreport.Check) {
	runtimes := oci.Runtimes{Default: h.config.OCIRuntime, Named: h.config.Handlers, Systemd: h.inspector != nil && h.inspector.Driver == backend.Systemd}
	for _, handler := range append([]string{""}, slices.Sorted(maps.Keys(h.config.Handlers))...) {
		consequence := "images cannot run"
		if handler != "" {
			consequence += " with the handler " + handler
		}
		program, err := runtimes.Find(handler)
		if err != nil {
			warnOf(c, consequence, err, "install runc or crun")
			continue
		}
		command := exec.CommandContext(ctx, program, "--version")
		command.WaitDelay = time.Second
		output, err := command.CombinedOutput()
		version, _, _ := strings.Cut(string(output), "\n")
		if err != nil {
			c.Warn(fmt.Sprintf("%s: `%s --version` fails (%v) %.200s", consequence, program, err, version), "install it again, or name another program")
		} else {
			c.OK("%s is %.200s", program, version)
		}
	}
}

func (h checker) checkNetwork(_ context.Context, c *hostreport.Check) {
	if err := h.config.Network.Check(); err != nil {
		warnOf(c, "only the host's network can be used", err, "the first file by name in --cni-conf-dir must be a CNI network")
	} else {
		c.OK("the network in %s has its plugins", h.config.Network.ConfDir)
	}
}
