//go:build windows

// Package console holds a unit's standard streams, copies its output to its log, and
// lets the daemon reach both through a named pipe. It runs in both kinds of supervisor.
//
// No process can open another's pipe or pseudoconsole again, so a keeper could
// not take them over from one that was killed. Each unit has a supervisor instead.
package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"tasklet/platform_windows/kernel/pipe"
	"tasklet/platform_windows/kernel/stdio"
	"tasklet/platform_windows/protocol/consoleapi"
	"tasklet/runtime"
)

// tapTimeout is how long an attached client that does not read may hold up the output.
const tapTimeout = 5 * time.Second

// Server is a supervisor's side.
type Server struct {
	// Env and EndExec, for a container, serve each exec.
	Env     []string
	EndExec func(id string)

	listener net.Listener
	config   runtime.Console
	log      sink
	ends     stdio.Ends

	mu sync.Mutex
	// attached has the streams that each wants. It is nil once the unit has ended.
	attached map[*consoleapi.Conn][]string
}

// Listen comes before the process, so that one whose console cannot be had never runs.
func Listen(address consoleapi.Address, config runtime.Console) (*Server, error) {
	log, err := newSink(config)
	if err != nil {
		return nil, fmt.Errorf("cannot open its log: %w", err)
	}
	listener, err := pipe.Listen(string(address))
	return &Server{listener: listener, config: config, log: log, attached: map[*consoleapi.Conn][]string{}}, err
}

// Serve begins to copy and to answer. Call finish once the process has exited.
func (s *Server) Serve(ends stdio.Ends) (finish func()) {
	s.ends = ends
	copied := ends.Join(runtime.Streams{Out: outputWriter{s, runtime.Stdout}, Err: outputWriter{s, runtime.Stderr}})
	go s.accept()
	return func() {
		copied(context.Background())
		s.log.Close()
		s.mu.Lock()
		attached := s.attached
		s.attached = nil
		s.mu.Unlock()
		var notices sync.WaitGroup
		for client := range attached {
			notices.Go(func() { _ = client.Send(consoleapi.Event{UnitEnded: true}) })
		}
		notices.Wait()
		_ = s.listener.Close()
	}
}

// outputWriter takes one stream to the log and to those attached.
type outputWriter struct {
	*Server
	stream string
}

func (o outputWriter) Write(output []byte) (int, error) {
	o.log.Append(o.stream, output)
	o.mu.Lock()
	attached := maps.Clone(o.attached)
	o.mu.Unlock()
	for client, streams := range attached {
		if slices.Contains(streams, o.stream) {
			_ = client.Send(consoleapi.Event{Stream: o.stream, Data: output})
		}
	}
	return len(output), nil
}

func (s *Server) accept() {
	for {
		if conn, err := s.listener.Accept(); err == nil {
			go s.answer(consoleapi.NewConn(conn, tapTimeout))
		} else if errors.Is(err, net.ErrClosed) {
			return
		} else {
			time.Sleep(time.Second)
		}
	}
}

func (s *Server) answer(client *consoleapi.Conn) {
	defer client.Close()
	req, err := client.ReceiveRequest()
	if err != nil {
		return
	}
	switch req.Op {
	case consoleapi.OpAttach:
		s.attach(client, req.Streams)
	case consoleapi.OpCloseInput:
		if s.config.Stdin && !s.config.Terminal {
			_ = s.ends.In.Close()
		}
		_ = client.Send(consoleapi.Event{})
	case consoleapi.OpDropped:
		_ = client.Send(consoleapi.Event{Dropped: s.log.Dropped()})
	case consoleapi.OpExec:
		s.serveExec(client, req.Exec)
	}
}

func (s *Server) attach(client *consoleapi.Conn, streams []string) {
	s.mu.Lock()
	if s.attached == nil {
		s.mu.Unlock()
		_ = client.Send(consoleapi.Event{UnitEnded: true})
		return
	}
	s.attached[client] = streams
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.attached, client)
	}()
	_ = client.Send(consoleapi.Event{}) // so that it knows that it misses no more
	input := io.Discard
	if s.config.Stdin {
		input = s.ends.In
	}
	for e, err := client.Receive(); err == nil; e, err = client.Receive() {
		switch {
		case e.InputEnded:
			_ = client.Send(e)
		case e.Size != nil && s.ends.Resize != nil:
			s.ends.Resize(*e.Size)
		case len(e.Data) > 0:
			_, _ = input.Write(e.Data) // it may have been closed
		}
	}
}

func (s *Server) serveExec(client *consoleapi.Conn, id string) {
	if s.EndExec == nil || id == "" {
		return
	}
	defer s.EndExec(id)
	_ = client.Send(consoleapi.Event{Env: s.Env})
	_, _ = client.Receive() // The client says no more, so this returns when it leaves.
}
