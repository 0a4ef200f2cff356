//go:build linux

package oci

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/moby/sys/capability"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/cgroup"
)

// Host is what the kernel, and the daemon's own rights, let a container have.
type Host struct {
	// Capabilities has each that exists, and whether the daemon may hand it on.
	Capabilities map[string]bool
	// Unified is true on pure cgroup v2.
	Unified, HugePages          bool
	SwapLimits, HasSwap         bool
	AppArmor, RecursiveReadOnly bool
	// MinOOMScore is the daemon's own, unless it may go lower.
	MinOOMScore int
}

// ThisHost looks once.
var ThisHost = sync.OnceValue(func() Host {
	top := cgroup.Top()
	host := Host{Capabilities: map[string]bool{}, Unified: top.Unified, MinOOMScore: -1000}
	for _, c := range capability.ListKnown() {
		held, _ := capability.GetBound(c)
		host.Capabilities["CAP_"+strings.ToUpper(c.String())] = held
	}
	if !host.Capabilities["CAP_SYS_RESOURCE"] {
		host.MinOOMScore, _ = strconv.Atoi(read("/proc/self/oom_score_adj"))
	}
	if top.Unified {
		host.HugePages = slices.Contains(strings.Fields(read(top.Memory+"/cgroup.controllers")), "hugetlb")
		host.SwapLimits = !slices.ContainsFunc(strings.Fields(read("/proc/cmdline")), func(word string) bool { return word == "swapaccount=0" })
	} else {
		host.HugePages = cgroup.Mounted("hugetlb")
		host.SwapLimits = cgroup.Exists(top.Memory, "memory.memsw.limit_in_bytes")
	}
	var system unix.Sysinfo_t
	host.HasSwap = unix.Sysinfo(&system) == nil && system.Totalswap > 0
	_, err := os.Stat("/sys/kernel/security/apparmor/profiles")
	host.AppArmor = err == nil && read("/sys/module/apparmor/parameters/enabled") == "Y"
	host.RecursiveReadOnly = !errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS)
	return host
})

func read(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
