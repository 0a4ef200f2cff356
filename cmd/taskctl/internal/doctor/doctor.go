// Package doctor is `taskctl doctor`. It asks a daemon how it is, and runs `taskletd --check` to
// check the host, since only that program has the platform's code. It changes nothing itself.
package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/internal/version"
	"tasklet/runtime/hostreport"
)

// Options say which daemon to check.
type Options struct {
	// Endpoint is only a default unless EndpointGiven.
	Endpoint      string
	EndpointGiven bool
	TLSDir        string
	// Flags are taskletd's. Without any, a daemon that answers is asked for its own.
	Flags []string
	// Explain words an error of a call to an endpoint.
	Explain func(endpoint string, err error) string
}

// Run checks the daemon and the host. If flags are given, the host is checked first, since its
// report names the daemon's socket. Otherwise the daemon is asked first, for the settings to check
// the host with.
func Run(ctx context.Context, options Options) []hostreport.Finding {
	host := hostreport.Check{Name: "configuration"}
	if len(options.Flags) > 0 {
		report := checkHost(ctx, &host, options.Flags)
		if !options.EndpointGiven {
			options.Endpoint = report.Socket
			if options.Endpoint == "" {
				return host.Findings
			}
		}
		_, daemon := checkDaemon(ctx, options)
		return slices.Concat(daemon, host.Findings, report.Findings)
	}

	node, daemon := checkDaemon(ctx, options)
	var report hostreport.Report
	switch socket, err := client.Address(options.Endpoint); {
	case err != nil:
		host.OK("the host is checked only over its socket: run `taskctl doctor` there")
	case node == nil:
		report = checkHost(ctx, &host, nil)
		if report.Socket != "" && report.Socket != socket {
			host.Warn("what follows is of the daemon that the configuration describes, whose socket is "+report.Socket,
				"set --endpoint to that; or, to check another, give its flags: `taskctl doctor -- --run-dir DIR ...`")
		}
	case len(node.GetSettings()) == 0 || !trusted(socket):
		host.Warn("the host was not checked: the daemon is an older one, or another user's", "give its flags: `taskctl doctor -- --run-dir DIR ...`")
	default:
		flags := []string{"--config="}
		for _, name := range slices.Sorted(maps.Keys(node.GetSettings())) {
			flags = append(flags, "--"+name+"="+node.GetSettings()[name])
		}
		report = checkHost(ctx, &host, flags)
		if report.Socket != "" && node.GetVersion() == version.Version { // An older daemon does not give its flags.
			checkRestart(ctx, &host, flags, node.GetFlags())
		}
	}
	return slices.Concat(daemon, host.Findings, report.Findings)
}

// hostTimeout is more than the sum of taskletd's own deadlines.
const hostTimeout = time.Minute

// checkHost runs `taskletd --check`, and notes in c how that went. The report is empty if it
// failed.
func checkHost(ctx context.Context, c *hostreport.Check, flags []string) hostreport.Report {
	program, err := findDaemon()
	if err != nil {
		c.Fail("taskletd is neither beside taskctl nor in PATH", "install it; or, for another host's node, give --endpoint")
		return hostreport.Report{}
	}
	output, err := runDaemon(ctx, program, "--check", flags)
	var report hostreport.Report
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		c.Fail(fmt.Sprintf("`%s --check` did not end in %v", program, hostTimeout), "look for a file system that hangs, in `dmesg`")
	case err != nil:
		c.Fail(err.Error(), "correct that; `taskletd --print-config` checks the settings")
	case json.Unmarshal(output, &report) != nil || report.Version != hostreport.Version:
		c.Fail(program+" gave no report that this taskctl can read", "install both from one release")
	default:
		c.OK("%s accepts it", program)
		return report
	}
	return hostreport.Report{}
}

// checkRestart looks at the configuration file of a daemon that is running, and so has not read it since its start.
// inForce has all of that daemon's settings as flags, and given has those of its command line.
func checkRestart(ctx context.Context, c *hostreport.Check, inForce, given []string) {
	program, _ := findDaemon() // checkHost has found it.
	now, _ := runDaemon(ctx, program, "--print-config", inForce)
	next, err := runDaemon(ctx, program, "--print-config", given)
	switch {
	case err != nil:
		c.Findings = nil // The settings in force are sound, but saying so first would mislead.
		c.Fail("the daemon would not start again: "+err.Error(), "correct that before you restart it")
	case !bytes.Equal(now, next):
		c.Warn("the configuration file has changed since the daemon started", "restart taskletd; the tasks go on")
	}
}

// runDaemon runs taskletd with a flag that makes it print something and exit. An error has what it said on stderr.
func runDaemon(ctx context.Context, program, action string, flags []string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, hostTimeout)
	defer cancel()
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, append([]string{action}, flags...)...)
	command.Stderr = &stderr
	command.WaitDelay = time.Second
	output, err := command.Output()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, errors.New(cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	return output, nil
}

func findDaemon() (string, error) {
	if self, err := os.Executable(); err == nil {
		if program, err := exec.LookPath(filepath.Join(filepath.Dir(self), "taskletd")); err == nil {
			return program, nil
		}
	}
	return exec.LookPath("taskletd")
}

func connect(ctx context.Context, options Options) (*pb.Node, []*pb.Task, error) {
	c, err := client.New(options.Endpoint, client.Options{Patience: time.Second, TLSDir: options.TLSDir})
	if err != nil {
		return nil, nil, err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	got, err := c.GetNode(ctx, &pb.GetNodeRequest{})
	if err != nil {
		return nil, nil, err
	}
	tasks, err := c.Tasks(ctx, "", false)
	return got.GetNode(), tasks, err
}
