//go:build linux

// Package consoleapi is the protocol by which taskletd reaches the consoles in the
// keeper, and the files of a console's folder, which both of them open.
package consoleapi

import (
	"context"
	"errors"
	"fmt"
	"net"

	"tasklet/runtime"
)

// Client reaches the consoles of whichever keeper has a socket.
type Client struct{ KeeperSocket string }

// Files returns copies of a console's descriptors. From now on the keeper also
// writes the output to copies of taps, which may be nil.
func (c Client) Files(ctx context.Context, id runtime.ID, taps Files) (Files, error) {
	return c.call(ctx, Message{Op: OpFiles, Unit: id}, taps)
}

// ReopenLog has the keeper open a console's log anew.
func (c Client) ReopenLog(ctx context.Context, id runtime.ID) error {
	_, err := c.call(ctx, Message{Op: OpReopenLog, Unit: id}, nil)
	return err
}

// CloseStdin ends a container's input, once all copies are closed too.
func (c Client) CloseStdin(ctx context.Context, id runtime.ID) error {
	_, err := c.call(ctx, Message{Op: OpCloseStdin, Unit: id}, nil)
	return err
}

func (c Client) call(ctx context.Context, req Message, files Files) (Files, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	address := Address(c.KeeperSocket)
	conn, err := net.DialUnix(address.Net, nil, address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the keeper: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := Send(conn, req, files); err != nil {
		return nil, err
	}
	reply, files, err := Receive(conn)
	if reply.NotRunning {
		err = runtime.ErrNotRunning
	} else if reply.Error != "" {
		err = errors.New(reply.Error)
	}
	return files, err
}
