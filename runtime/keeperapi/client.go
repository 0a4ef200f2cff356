package keeperapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
)

// ErrDisconnected means that a request may or may not have been carried out.
var ErrDisconnected = errors.New("the connection to the keeper was lost")

// Client is one connection to a keeper.
type Client struct {
	conn     io.ReadWriteCloser
	requests chan Request
	done     chan struct{}

	mu      sync.Mutex
	lastSeq uint64
	waiting map[uint64]chan Reply
}

// NewClient takes over conn. It calls ended, which must not block, for each
// outcome that the keeper records.
func NewClient(conn io.ReadWriteCloser, ended func(runtime.ID)) *Client {
	c := &Client{
		conn:     conn,
		requests: make(chan Request),
		done:     make(chan struct{}),
		waiting:  map[uint64]chan Reply{},
	}
	go c.receive(ended)
	go c.transmit()
	return c
}

// Done is closed when the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Close ends the connection.
func (c *Client) Close() {
	_ = c.conn.Close()
	<-c.done
}

// Hello returns the keeper's ProtocolVersion.
func (c *Client) Hello(ctx context.Context) (int, error) {
	r, err := c.call(ctx, Request{Op: OpHello})
	return r.Version, err
}

// Upgrade has the keeper become program. Success ends the connection.
func (c *Client) Upgrade(ctx context.Context, program string) error {
	if _, err := c.call(ctx, Request{Op: OpUpgrade, Program: program}); !errors.Is(err, ErrDisconnected) {
		return err
	}
	return nil
}

// Reserve returns the PID of a launcher for this client to Start the unit with,
// for a driver that must place the process beforehand.
func (c *Client) Reserve(ctx context.Context, id runtime.ID) (int, error) {
	r, err := c.call(ctx, Request{Op: OpReserve, Unit: id})
	return r.PID, err
}

// Start returns once the unit's record has a started process or an outcome.
// reserved is a PID from Reserve, or 0.
func (c *Client) Start(ctx context.Context, id runtime.ID, plan json.RawMessage, reserved int) error {
	_, err := c.call(ctx, Request{Op: OpStart, Unit: id, Plan: plan, PID: reserved})
	return err
}

// Abort ends a unit for the reason given, unless it has started.
func (c *Client) Abort(ctx context.Context, id runtime.ID, reason string) error {
	_, err := c.call(ctx, Request{Op: OpAbort, Unit: id, Reason: reason})
	return err
}

// Adopt makes sure that the keeper watches a unit that has started, and keeps to the deadline in its record.
func (c *Client) Adopt(ctx context.Context, id runtime.ID) error {
	_, err := c.call(ctx, Request{Op: OpAdopt, Unit: id})
	return err
}

func (c *Client) call(ctx context.Context, req Request) (Reply, error) {
	defer crashpoint.Around(crashpoint.AskKeeper, string(req.Op))()
	answer := make(chan Reply, 1)
	c.mu.Lock()
	c.lastSeq++
	req.Seq = c.lastSeq
	c.waiting[req.Seq] = answer
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, req.Seq)
	}()

	for unsent := c.requests; ; unsent = nil {
		select {
		case unsent <- req:
		case r := <-answer:
			return r, r.err()
		case <-c.done:
			return Reply{}, ErrDisconnected
		case <-ctx.Done():
			return Reply{}, ctx.Err()
		}
	}
}

// transmit writes for the callers, so that a full socket blocks none of them
// past its deadline.
func (c *Client) transmit() {
	encoder := json.NewEncoder(c.conn)
	for {
		select {
		case req := <-c.requests:
			if encoder.Encode(req) != nil {
				_ = c.conn.Close()
			}
		case <-c.done:
			return
		}
	}
}

func (c *Client) receive(ended func(runtime.ID)) {
	defer close(c.done)
	defer c.conn.Close()
	for decoder := json.NewDecoder(c.conn); ; {
		var r Reply
		if decoder.Decode(&r) != nil {
			return
		}
		if r.Ended != "" {
			ended(r.Ended)
			continue
		}
		c.mu.Lock()
		if answer, ok := c.waiting[r.Seq]; ok {
			delete(c.waiting, r.Seq)
			answer <- r
		}
		c.mu.Unlock()
	}
}
