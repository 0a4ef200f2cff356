//go:build linux

package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
	"tasklet/runtime"
	"tasklet/runtime/hostreport"
)

// doctor returns the findings of each check as text. Without flags, it asks the daemon for them.
func (n node) doctor(flags ...string) map[string]string {
	n.t.Helper()
	got := n.taskctl(append([]string{"doctor", "-o", "json", "--"}, flags...)...)
	var findings []hostreport.Finding
	require.NoError(n.t, json.Unmarshal([]byte(got.stdout), &findings), got)
	checks := map[string]string{}
	for _, f := range findings {
		require.Equal(n.t, f.Level != hostreport.OK, f.Remedy != "", f)
		checks[f.Check] += fmt.Sprintf("%s: %s; %s\n", f.Level, f.Detail, f.Remedy)
	}
	require.Equal(n.t, slices.ContainsFunc(findings, func(f hostreport.Finding) bool { return f.Level == hostreport.Failure }), got.code == 1, got)
	return checks
}

func TestDoctorBeforeTheFirstStartChangesNothing(t *testing.T) {
	n := idleNode(t)
	checks := n.doctor(n.Args("--oci-runtime", n.Dir+"/absent", "--cni-conf-dir", n.Dir, "--keeper", n.Dir+"/absent",
		"--runtime-handlers", "lost="+n.Dir+"/absent,good="+n.write("good", "#!/bin/sh\necho good 1.0")+",bad="+n.write("bad", "#!/bin/sh\nexit 1"))...)
	for check, want := range map[string]string{
		"daemon": "^failure: no daemon answers at .*; start taskletd", "configuration": "^ok", "kernel": "^ok: Linux", "systemd": "^ok",
		"oci-runtime": "^warning: images cannot run: .*; install runc or crun.*\nwarning: .* handler bad: .*\nok: .* is good 1.0.*\nwarning: .* handler lost: .*; install it, or .*--runtime-handlers",
		"cni":         "^warning: .*no CNI network .*; install", "limits": "processes and threads", "folders": n.DataDir + " has",
		"keeper": "^failure: .*; install tasklet-keeper",
	} {
		require.Regexp(t, want, checks[check], check)
	}
	require.NoDirExists(t, n.RunDir)
	require.NoDirExists(t, n.DataDir)
	if n.Driver != "none" {
		require.Regexp(t, "^ok: .*driver "+n.Driver, checks["cgroups"])
		require.NoDirExists(t, n.Home.Home)
	}
	require.Regexp(t, "^failure: cannot write to .*/good: not a directory", n.doctor(n.Args("--data-dir", n.Dir+"/good/data")...)["folders"])

	table := n.taskctl("doctor", "--config", n.write("config.toml", "run-dri = 'x'"))
	require.Regexp(t, `\nfailure +configuration +.*unknown key "run-dri".*\n +remedy: correct that`, table.stdout)
}

func TestDoctorAsksALiveDaemon(t *testing.T) {
	n := idleNode(t)
	n.Flags = append(n.Flags, "--cni-conf-dir", n.Dir)
	n.Start()
	n.start("sick", forever, "--health-cmd", "false", "--health-delay", "0", "--health-grace", "0", "--health-retries", "0")
	n.until("unhealthy", "ps")
	checks := n.doctor()
	require.Regexp(t, "^ok: .* with 1 live task; \n$", checks["daemon"])
	require.Contains(t, checks["tasks"], `warning: 1 task unhealthy, such as "sick"`)
	require.Contains(t, checks["keeper"], fmt.Sprintf("ok: PID %d answers", n.KeeperPID(t)))
	require.Contains(t, checks["folders"], n.DataDir)
	n.ok("drain", "--wait")
	require.Regexp(t, "warning: .* drained; run `taskctl reactivate`", n.doctor()["daemon"])

	if os.Geteuid() == 0 {
		require.NoError(t, os.Chown(n.Socket, 65534, 65534))
		require.Contains(t, n.doctor()["configuration"], "another user's", "root would run the programs that it names")
	}
}

func TestDoctorReadsTheConfigurationOfALiveDaemonAgain(t *testing.T) {
	n := idleNode(t)
	n.Flags = append(n.Flags, "--config", n.write("config.toml", `gc-delay = "1h"`))
	n.Start()
	require.Regexp(t, "^ok: [^\n]*\n$", n.doctor()["configuration"])
	for text, want := range map[string]string{
		`gc-delay = "2h"`:   "warning: the configuration file has changed",
		`gc-dealy = "1h"`:   `^failure: the daemon would not start again: .*unknown key "gc-dealy"`,
		`gc-delay = "soon"`: "^failure: the daemon would not start again: .*gc-delay",
	} {
		n.write("config.toml", text)
		require.Regexp(t, want, n.doctor()["configuration"])
	}
	n.write("config.toml", `default-user = "nosuch"`)
	n.Restart()
	require.Contains(t, n.doctor()["configuration"], `failure: default-user: unknown user "nosuch"`)
}

func TestDoctorFindsWhatACrashLeft(t *testing.T) {
	testbed.NeedCgroups(t)
	n := newNode(t)
	n.start("a", forever)
	unit, keeper := n.inspect("a")["incarnation"].(string), n.KeeperPID(t)
	n.KillDaemon()
	require.Regexp(t, "^ok: none; .*running tasks: 1", n.doctor(n.Args()...)["leftovers"])
	require.Regexp(t, "^failure: the cgroup root was made with .*--data-dir "+n.DataDir+";", n.doctor(n.Args("--data-dir", n.Dir)...)["cgroups"])

	require.NoError(t, syscall.Kill(keeper, syscall.SIGSTOP))
	require.Contains(t, n.doctor(n.Args()...)["keeper"], fmt.Sprint("does not answer; if it is stopped, run `kill -CONT ", keeper))
	testbed.Kill(t, keeper)
	stray := runtime.NewID()
	require.NoError(t, os.Mkdir(filepath.Join(n.Workloads.Memory, string(stray)), 0o755))
	require.NoError(t, n.Records().Put(runtime.ID(unit), "notes", nil))
	checks := n.doctor(n.Args()...)
	require.Regexp(t, `^failure: no keeper answers, and tasks are running \(1\)`, checks["keeper"])
	require.Regexp(t, "no whole record: "+string(stray)+";.*\nwarning: records are damaged or missing: "+unit, checks["leftovers"])

	n.Start() // which is the remedy
	testbed.Eventually(t, "the stray cgroup is gone", func() bool {
		checks = n.doctor()
		return !strings.Contains(checks["leftovers"], string(stray))
	})
	require.Regexp(t, "^ok", checks["keeper"])
	require.Contains(t, checks["tasks"], "damaged record")
}
