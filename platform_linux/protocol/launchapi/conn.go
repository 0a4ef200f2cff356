//go:build linux

package launchapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Conn is the end of a launcher's socket that gives it plans.
type Conn struct {
	socket  *os.File
	reports *json.Decoder
	ready   bool
}

// NewConn also returns the end for the launcher to inherit as SocketFD.
func NewConn() (conn *Conn, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(pair[0], true)
	ours := os.NewFile(uintptr(pair[0]), "launcher")
	return &Conn{socket: ours, reports: json.NewDecoder(ours)}, os.NewFile(uintptr(pair[1]), "plans"), nil
}

// Ready waits until the launcher has started.
func (c *Conn) Ready() error {
	if !c.ready {
		if _, err := c.socket.Read(make([]byte, 1)); err != nil {
			return died(err)
		}
		c.ready = true
	}
	return nil
}

// Exchange has a plan carried out that is no unit's. It gives an empty report for a launcher that has hung up.
func (c *Conn) Exchange(plan json.RawMessage) (Report, error) {
	if err := c.send(plan); err != nil {
		return Report{}, err
	}
	return c.receive()
}

// Offer gives the launcher a unit's plan. It waits for Commit, or for our death.
func (c *Conn) Offer(ticket Ticket, plan json.RawMessage) error {
	encoded, err := json.Marshal(map[string]Ticket{"ticket": ticket})
	if err != nil {
		return err
	}
	return c.send(append(encoded, plan...))
}

// Commit says that the launch is claimed, and returns what Exchange would.
func (c *Conn) Commit() (Report, error) { return c.Exchange(json.RawMessage("{}")) }

func (c *Conn) send(message []byte) error {
	if err := c.Ready(); err != nil {
		return err
	}
	if _, err := c.socket.Write(message); err != nil {
		return died(err)
	}
	return nil
}

func (c *Conn) receive() (report Report, err error) {
	if err := c.reports.Decode(&report); err != nil && !errors.Is(err, io.EOF) {
		return report, died(err)
	}
	return report, nil
}

// Close makes a launcher that waits for a plan exit.
func (c *Conn) Close() { _ = c.socket.Close() }

func died(err error) error { return fmt.Errorf("the launcher died: %w", err) }
