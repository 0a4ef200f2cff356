//go:build linux

package hostcheck

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tasklet/platform_linux/backend"
	"tasklet/runtime"
	"tasklet/runtime/hostreport"
	"tasklet/runtime/keeperapi"
	"tasklet/runtime/keeperlink"
)

func (h checker) checkKeeper(ctx context.Context, c *hostreport.Check) {
	keeperlink.CheckProgram(c, h.config.KeeperProgram)
	if h.inspector == nil {
		return
	}
	conn, pid, current, err := h.inspector.DialKeeper(ctx)
	switch running := len(names(h.units, isRunning)); {
	case errors.Is(err, fs.ErrPermission):
		c.Warn("the keeper cannot be asked: "+err.Error(), "run as root, or as the user of taskletd")
	case err != nil && running > 0:
		c.Fail(fmt.Sprintf("no keeper answers, and tasks are running (%d): a task that ends now may lose its exit status", running),
			"start taskletd, which starts a keeper; "+filepath.Join(h.config.RunDir, "keeper.log")+" may say why the last one ended")
	case err != nil:
		c.OK("not running; taskletd starts it")
	default:
		client := keeperapi.NewClient(conn, func(runtime.ID) {})
		defer client.Close()
		if _, err := client.Hello(ctx); err != nil {
			c.Fail(fmt.Sprintf("the keeper, PID %d, does not answer", pid),
				fmt.Sprintf("if it is stopped, run `kill -CONT %d`; else kill it while taskletd runs, and a new one adopts the tasks", pid))
		} else if !current {
			c.Warn(fmt.Sprintf("the keeper, PID %d, runs a program that has been replaced", pid), "restart taskletd, which upgrades it in place")
		} else {
			c.OK("PID %d answers", pid)
		}
	}
}

func isRunning(unit runtime.Unit) bool {
	return unit.Kind.HasWorkload() && unit.Phase() == runtime.Running
}

func names(units []runtime.Unit, wanted func(runtime.Unit) bool) (ids []string) {
	for _, unit := range units {
		if wanted(unit) {
			ids = append(ids, string(unit.ID))
		}
	}
	return ids
}

// settle lets a daemon finish making or removing what a first look saw half of.
const settle = 500 * time.Millisecond

func (h checker) checkLeftovers(ctx context.Context, c *hostreport.Check) {
	switch {
	case h.inspector == nil || h.inspector.Driver == backend.None:
		return
	case h.unitsErr != nil:
		c.Warn("the records cannot be listed: "+h.unitsErr.Error(), "run as root")
		return
	}
	suspect := func(unit runtime.Unit) bool { return unit.Incomplete || unit.Damage != "" }
	var lasting []runtime.Unit
	if first := names(h.units, suspect); len(first) > 0 {
		time.Sleep(settle)
		again, _ := h.inspector.Units(ctx)
		lasting = slices.DeleteFunc(again, func(unit runtime.Unit) bool {
			_, seen := slices.BinarySearch(first, string(unit.ID))
			return !seen
		})
	}
	if debris := names(lasting, func(unit runtime.Unit) bool { return unit.Incomplete }); len(debris) > 0 {
		c.Warn("cgroups or directories have no whole record: "+some(debris), "taskletd removes them when it starts, and every 30 s; if they stay, its log says why")
	}
	if damaged := names(lasting, func(unit runtime.Unit) bool { return unit.Damage != "" }); len(damaged) > 0 {
		c.Warn("records are damaged or missing: "+some(damaged), "`taskctl ps` shows their tasks, which are left alone until you `taskctl kill` them")
	}
	if len(c.Findings) == 0 {
		c.OK("none; records: %d, running tasks: %d", len(h.units), len(names(h.units, isRunning)))
	}
}

func some(ids []string) string {
	const most = 3
	if len(ids) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(ids[:most], ", "), len(ids)-most)
	}
	return strings.Join(ids, ", ")
}
