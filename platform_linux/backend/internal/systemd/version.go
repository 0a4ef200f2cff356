//go:build linux

package systemd

import (
	"context"
	"strings"

	sd "github.com/coreos/go-systemd/v22/dbus"
)

// Version asks systemd for its version, over the socket that the driver uses.
func Version(ctx context.Context) (version string, err error) {
	b := newBus()
	defer b.close()
	err = b.do(ctx, func(ctx context.Context, conn *sd.Conn) (err error) {
		defer context.AfterFunc(ctx, conn.Close)() // the call takes no context
		version, err = conn.GetManagerProperty("Version")
		return err
	})
	return strings.Trim(version, `"`), err
}
