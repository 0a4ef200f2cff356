//go:build linux

package hostcheck

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3"
	"github.com/coreos/go-systemd/v22/util"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend"
	"tasklet/platform_linux/backend/internal/systemd"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime/hostreport"
)

func (h checker) checkCgroups(_ context.Context, c *hostreport.Check) {
	if h.inspectorErr != nil {
		c.Fail(h.inspectorErr.Error(), "correct --cgroup-root, and mount cgroups with the cpu, memory and pids controllers; or try tasklet with --cgroup-driver none")
		return
	}
	if h.inspector.Driver == backend.None {
		c.Warn("the driver is none, so no limit is enforced", "run taskletd as root, without --cgroup-driver none")
		return
	}
	root := h.inspector.Root
	layout := "v1"
	if root.Unified {
		layout = "v2"
		judgeControllers(c, read(cgroup.Top().Memory+"/cgroup.controllers"))
	} else if cgroups.Mode() == cgroups.Hybrid {
		layout = "v1 and v2 (hybrid)"
	}
	for _, dir := range root.AllDirs() {
		if err := unix.Access(nearestExisting(dir), unix.W_OK); err != nil {
			c.Fail(fmt.Sprintf("cannot write to %s: %v", nearestExisting(dir), err), "run as root; in a container, mount /sys/fs/cgroup writable")
			return
		}
	}
	if h.inspector.Foreign() {
		c.Fail("the cgroup "+root.Name+" has processes or cgroups that are not tasklet's", "give --cgroup-root one of its own")
	}
	if other, differs := h.inspector.MadeWith(); differs {
		c.Fail(fmt.Sprintf("the cgroup root was made with --cgroup-driver %s --run-dir %s --data-dir %s", other.Driver, other.RunDir, other.DataDir),
			"use those, or another --cgroup-root")
	}
	if len(c.Findings) == 0 {
		c.OK("%s, with the driver %s and the root %s", layout, h.inspector.Driver, root.Name)
	}
}

func judgeControllers(c *hostreport.Check, available string) {
	for _, needed := range []string{"cpu", "memory", "pids"} {
		if !slices.Contains(strings.Fields(available), needed) {
			c.Fail("the "+needed+" controller is not available", "boot with cgroup_enable="+needed+"; in a container, have the host delegate it")
		}
	}
}

func (h checker) checkSystemd(ctx context.Context, c *hostreport.Check) {
	if h.inspector == nil {
		return
	}
	switch running := util.IsRunningSystemd(); {
	case h.inspector.Driver != backend.Systemd && running:
		c.OK("running, and not used by the driver %s", h.inspector.Driver)
	case h.inspector.Driver != backend.Systemd:
		c.OK("not running, and not needed by the driver %s", h.inspector.Driver)
	case !running:
		c.Fail("the driver is systemd, which is not running", "use --cgroup-driver cgroupfs")
	default:
		if version, err := systemd.Version(ctx); err != nil {
			c.Fail("no answer on /run/systemd/private: "+err.Error(), "run as root; if `systemctl status` hangs too, run `systemctl daemon-reexec`")
		} else {
			c.OK("version %s answers", version)
		}
	}
}
