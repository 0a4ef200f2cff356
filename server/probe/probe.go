// Package probe runs a task's check once: a command, an HTTP request or a TCP
// connection. It runs in taskletd, and reaches the task only through the runtime's sessions.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/redact"
	"tasklet/server/model"
)

// never stands in for no timeout, since only a deadline ends a dead daemon's exec.
const never = 100 * 365 * 24 * time.Hour

// Target is a running task.
type Target struct {
	Sessions runtime.Sessions
	Unit     runtime.ID
	Launch   runtime.Launch
	// Secrets are taken out of what is kept of a check's output.
	Secrets []string
}

// Run returns how the check went. An error is the node's fault, or means that the
// task has ended: it says nothing of its health.
func (t Target) Run(ctx context.Context, check *pb.Check) (try model.CheckTry, err error) {
	timeout := model.ScheduleOf(check).Timeout
	limited, cancel := context.WithTimeout(ctx, cmp.Or(timeout, never))
	defer cancel()
	switch {
	case check.GetHttp() != nil:
		try, err = t.get(limited, check.GetHttp())
	case check.GetTcp() != nil:
		try.Result, try.How, err = t.connect(limited, check.GetTcp())
	default:
		try, err = t.run(limited, check.GetCommand())
	}
	if ctx.Err() != nil {
		return model.CheckTry{}, ctx.Err()
	}
	// The clock decides, since a dial can fail at the deadline before the context has ended.
	deadline, _ := limited.Deadline()
	if (err != nil || !try.Result.Healthy(check)) && !time.Now().Before(deadline) {
		return model.CheckTry{How: fmt.Sprintf("timed out after %v", timeout), Output: try.Output}, nil
	}
	return try, err
}

func (t Target) run(ctx context.Context, command *pb.Command) (model.CheckTry, error) {
	printed := newOutput(t.Secrets)
	code, err := t.Sessions.Exec(ctx, t.Unit, model.WithCommand(t.Launch, command), runtime.Streams{Out: printed, Err: printed})
	if errors.Is(err, runtime.ErrRefused) {
		return model.CheckTry{How: "could not be run: " + err.Error()}, nil
	}
	try := model.CheckTry{Result: model.CheckResult{Answered: true, Code: code}, How: "exited with status " + strconv.Itoa(code)}
	if code != 0 || err != nil {
		try.Output = printed.end()
	}
	return try, err
}

func loopback(port uint32, ipv6 bool) netip.AddrPort {
	if ipv6 {
		return netip.AddrPortFrom(netip.IPv6Loopback(), uint16(port))
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(port))
}

// nodeFault is an error of Connect that the task has no part in.
type nodeFault struct{ error }

func (t Target) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	conn, err := t.Sessions.Connect(ctx, t.Unit, to)
	call, _ := errors.AsType[*os.SyscallError](err)
	if _, dialled := errors.AsType[*net.OpError](err); err != nil && (!dialled || call != nil && call.Syscall == "socket") {
		return nil, nodeFault{err}
	}
	return conn, err
}

func (t Target) connect(ctx context.Context, probe *pb.TcpProbe) (model.CheckResult, string, error) {
	conn, err := t.dial(ctx, loopback(probe.GetPort(), probe.GetIpv6()))
	if fault, ok := errors.AsType[nodeFault](err); ok {
		return model.CheckResult{}, "", fault.error
	} else if err != nil {
		return model.CheckResult{Answered: true}, "failed: " + err.Error(), nil //nolint:nilerr // a refusal is the probe's result
	}
	_ = conn.Close()
	return model.CheckResult{Answered: true, Code: model.Connected}, "connected", nil
}

func (t Target) get(ctx context.Context, probe *pb.HttpProbe) (model.CheckTry, error) {
	const mostRedirects, mostHeaderBytes = 10, 64 << 10
	home := loopback(probe.GetPort(), probe.GetIpv6())
	scheme := "http"
	if probe.GetHttps() {
		scheme = "https"
	}
	client := http.Client{
		Transport: &http.Transport{
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
				_, port, _ := net.SplitHostPort(address)
				number, err := strconv.ParseUint(port, 10, 16)
				if err != nil {
					return nil, err
				}
				conn, err := t.dial(ctx, netip.AddrPortFrom(home.Addr(), uint16(number)))
				if err == nil { // a TLS handshake would outlive its request
					context.AfterFunc(ctx, func() { _ = conn.Close() })
				}
				return conn, err
			},
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, // as in Mesos: no certificate names the loopback
			DisableKeepAlives: true, MaxResponseHeaderBytes: mostHeaderBytes,
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if host := next.URL.Hostname(); host != home.Addr().String() && host != "localhost" {
				return http.ErrUseLastResponse
			} else if len(earlier) > mostRedirects {
				return errors.New("too many redirects")
			}
			return nil
		},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+"://"+home.String()+probe.GetPath(), nil)
	if err != nil {
		return model.CheckTry{}, err
	}
	request.Header.Set("User-Agent", "tasklet-check")
	response, err := client.Do(request)
	if fault, ok := errors.AsType[nodeFault](err); ok {
		return model.CheckTry{}, fault.error
	} else if err != nil {
		return model.CheckTry{How: fmt.Sprint("failed: ", redact.Error(errors.Unwrap(err)))}, nil
	}
	defer response.Body.Close()
	try := model.CheckTry{Result: model.CheckResult{Answered: true, Code: response.StatusCode}, How: "got the status " + strconv.Itoa(response.StatusCode)}
	if response.StatusCode >= http.StatusBadRequest {
		// The status is the answer, so a body that never ends must not make a timeout of it.
		deadline, _ := ctx.Deadline()
		defer time.AfterFunc(min(time.Until(deadline)/2, time.Second), func() { _ = response.Body.Close() }).Stop()
		try.Output = newOutput(t.Secrets).beginningOf(response.Body)
	}
	return try, nil
}
