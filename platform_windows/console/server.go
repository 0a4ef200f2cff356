//go:build windows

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

	"tasklet/platform_windows/pipe"
	"tasklet/platform_windows/stdio"
	"tasklet/runtime"
)

// tapPatience is how long an attached client that does not read may hold up the output.
const tapPatience = 5 * time.Second

// Server is a supervisor's side.
type Server struct {
	// Env and Hold, for a container, serve each Visit. Hold returns what kills a process.
	Env  []string
	Hold func(pid int) (kill func())

	listener net.Listener
	config   runtime.Console
	log      sink
	ends     stdio.Ends

	mu sync.Mutex
	// attached has the streams that each wants. It is nil once the unit has ended.
	attached map[*link][]string
}

// Listen comes before the process, so that one whose console cannot be had never runs.
func Listen(address Address, config runtime.Console) (*Server, error) {
	log, err := newSink(config)
	if err != nil {
		return nil, fmt.Errorf("cannot open its log: %w", err)
	}
	listener, err := pipe.Listen(string(address))
	return &Server{listener: listener, config: config, log: log, attached: map[*link][]string{}}, err
}

// Serve begins to copy and to answer. Call finish once the process has exited.
func (s *Server) Serve(ends stdio.Ends) (finish func()) {
	s.ends = ends
	copied := ends.Join(runtime.Streams{Out: outlet{s, runtime.Stdout}, Err: outlet{s, runtime.Stderr}})
	go s.accept()
	return func() {
		copied(context.Background())
		s.log.Close()
		s.mu.Lock()
		attached := s.attached
		s.attached = nil
		s.mu.Unlock()
		var farewells sync.WaitGroup
		for client := range attached {
			farewells.Go(func() { _ = client.send(event{UnitEnded: true}) })
		}
		farewells.Wait()
		_ = s.listener.Close()
	}
}

// outlet takes one stream to the log and to those attached.
type outlet struct {
	*Server
	stream string
}

func (o outlet) Write(output []byte) (int, error) {
	o.log.Append(o.stream, output)
	o.mu.Lock()
	attached := maps.Clone(o.attached)
	o.mu.Unlock()
	for client, streams := range attached {
		if slices.Contains(streams, o.stream) {
			_ = client.send(event{Stream: o.stream, Data: output})
		}
	}
	return len(output), nil
}

func (s *Server) accept() {
	for {
		if conn, err := s.listener.Accept(); err == nil {
			go s.answer(newLink(conn, tapPatience))
		} else if errors.Is(err, net.ErrClosed) {
			return
		} else {
			time.Sleep(time.Second)
		}
	}
}

func (s *Server) answer(client *link) {
	defer client.conn.Close()
	var req request
	if client.decoder.Decode(&req) != nil {
		return
	}
	switch req.Op {
	case opAttach:
		s.attach(client, req.Streams)
	case opCloseInput:
		if s.config.Stdin && !s.config.Terminal {
			_ = s.ends.In.Close()
		}
		_ = client.send(event{})
	case opDropped:
		_ = client.send(event{Dropped: s.log.Dropped()})
	case opVisit:
		s.visit(client)
	}
}

func (s *Server) attach(client *link, streams []string) {
	s.mu.Lock()
	if s.attached == nil {
		s.mu.Unlock()
		_ = client.send(event{UnitEnded: true})
		return
	}
	s.attached[client] = streams
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.attached, client)
	}()
	_ = client.send(event{}) // so that it knows that it misses no more
	input := io.Discard
	if s.config.Stdin {
		input = s.ends.In
	}
	for e, err := client.receive(); err == nil; e, err = client.receive() {
		switch {
		case e.InputEnded:
			_ = client.send(e)
		case e.Size != nil && s.ends.Resize != nil:
			s.ends.Resize(*e.Size)
		case len(e.Data) > 0:
			_, _ = input.Write(e.Data) // it may have been closed
		}
	}
}

func (s *Server) visit(client *link) {
	_ = client.send(event{Env: s.Env})
	if e, err := client.receive(); err == nil && s.Hold != nil {
		defer s.Hold(e.PID)()
		_ = client.send(event{})
		_, _ = client.receive()
	}
}
