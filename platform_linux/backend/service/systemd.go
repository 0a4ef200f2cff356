//go:build linux

package service

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
)

// ActivatedListener returns the socket that systemd passed, or nil. Clients
// queue on that one while the daemon restarts.
func ActivatedListener() (net.Listener, error) {
	listeners, err := activation.Listeners()
	if err != nil || len(listeners) == 0 {
		return nil, err
	}
	if len(listeners) > 1 || listeners[0] == nil || listeners[0].Addr().Network() != "unix" {
		return nil, fmt.Errorf("systemd passed %d sockets; the socket unit must have one ListenStream, and that a path", len(listeners))
	}
	return listeners[0], nil
}

// Supervise tells systemd that the service is ready, and feeds its watchdog for
// as long as probe returns, until ctx ends. Outside a service it does nothing.
func Supervise(ctx context.Context, probe func() (status string)) {
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady+"\nSTATUS="+probe())
	timeout, _ := daemon.SdWatchdogEnabled(false)
	for feed := time.Tick(timeout / 3); ; {
		select {
		case <-feed:
			_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog+"\nSTATUS="+probe())
		case <-ctx.Done():
			_, _ = daemon.SdNotify(false, daemon.SdNotifyStopping)
			return
		}
	}
}
