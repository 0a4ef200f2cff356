package cri

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	pb "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"tasklet/runtime"
	"tasklet/runtime/capped"
	"tasklet/server/agent"
	"tasklet/server/rpcerror"
)

// MaxExecOutputBytes is kept of each stream of an ExecSync, so that both fit the kubelet's 16 MiB.
const MaxExecOutputBytes = 8<<20 - 1024

// sessions is the streaming.Runtime, and its server.
type sessions struct {
	*Service
	starting sync.Mutex
	server   streaming.Server
}

// serve listens from the first session on. A URL of it works once, for a minute.
func (s *sessions) serve() (streaming.Server, error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	if s.server != nil {
		return s.server, nil
	}
	listener, err := net.Listen("tcp", s.config.StreamAddress)
	if err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "cannot serve streams: %v; choose another --stream-address", err)
	}
	config := streaming.DefaultConfig
	config.BaseURL = &url.URL{Scheme: "http", Host: listener.Addr().String()}
	if s.server, err = streaming.NewServer(config, s); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	server := &http.Server{Handler: s.server, ReadHeaderTimeout: 30 * time.Second, ConnContext: withConn}
	go func() { _ = server.Serve(streamListener{listener.(*net.TCPListener)}) }()
	return s.server, nil
}

func (s *Service) running(id string) (*container, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := find(s.containers, "container", id)
	if err == nil && c.task.Phase() != runtime.Running {
		err = status.Errorf(codes.FailedPrecondition, "the container %s is not running", c.id)
	}
	return c, err
}

func (s *Service) execTarget(id string, argv []string) (*container, error) {
	if len(argv) == 0 {
		return nil, invalid("there is no command to run")
	}
	return s.running(id)
}

// ExecSync implements CRI.
func (s *Service) ExecSync(ctx context.Context, req *pb.ExecSyncRequest) (*pb.ExecSyncResponse, error) {
	c, err := s.execTarget(req.GetContainerId(), req.GetCmd())
	if err != nil {
		return nil, err
	}
	if timeout := seconds(req.GetTimeout()); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	stdout := capped.Buffer{Max: MaxExecOutputBytes}
	stderr := capped.Buffer{Max: MaxExecOutputBytes}
	code, err := s.rt.Exec(ctx, c.id, runtime.Launch{Argv: req.GetCmd()}, runtime.Streams{Out: &stdout, Err: &stderr})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, status.Error(codes.DeadlineExceeded, "the command timed out, and was killed")
	} else if err != nil {
		return nil, rpcerror.From(err)
	}
	// The answer has no field for this, and an error would fail a probe that has passed.
	notices := notice(stdout, runtime.Stdout) + notice(stderr, runtime.Stderr)
	return &pb.ExecSyncResponse{Stdout: stdout.Bytes, Stderr: append(stderr.Bytes, notices...), ExitCode: int32(code)}, nil
}

// notice is empty if nothing was dropped.
func notice(output capped.Buffer, stream string) string {
	if output.Dropped == 0 {
		return ""
	}
	return fmt.Sprintf("\ntasklet: the last %d bytes of %s were dropped: ExecSync keeps %d; use Exec for more\n", output.Dropped, stream, MaxExecOutputBytes)
}

// Exec implements CRI.
func (s *Service) Exec(_ context.Context, req *pb.ExecRequest) (*pb.ExecResponse, error) {
	if _, err := s.execTarget(req.GetContainerId(), req.GetCmd()); err != nil {
		return nil, err
	}
	server, err := s.sessions.serve()
	if err != nil {
		return nil, err
	}
	return server.GetExec(req)
}

// Attach implements CRI.
func (s *Service) Attach(_ context.Context, req *pb.AttachRequest) (*pb.AttachResponse, error) {
	c, err := s.running(req.GetContainerId())
	if err != nil {
		return nil, err
	} else if req.GetStdin() && !c.Config.Message.GetStdin() {
		return nil, invalid("the container was made without stdin; attach without it")
	}
	server, err := s.sessions.serve()
	if err != nil {
		return nil, err
	}
	return server.GetAttach(req)
}

// PortForward implements CRI.
func (s *Service) PortForward(_ context.Context, req *pb.PortForwardRequest) (*pb.PortForwardResponse, error) {
	if _, err := s.readyPod(req.GetPodSandboxId()); err != nil {
		return nil, err
	}
	server, err := s.sessions.serve()
	if err != nil {
		return nil, err
	}
	return server.GetPortForward(req)
}

func (s *Service) readyPod(id string) (*pod, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := find(s.pods, "pod", id)
	if err == nil && !p.ready {
		err = agent.ErrPodNotReady(p.id)
	}
	return p, err
}

func streams(ctx context.Context, in io.Reader, out, errOut io.WriteCloser, terminal bool, resize <-chan remotecommand.TerminalSize) runtime.Streams {
	sizes := make(chan runtime.TerminalSize)
	go func() {
		for {
			select {
			case size, open := <-resize:
				if !open {
					return
				}
				select {
				case sizes <- runtime.TerminalSize(size):
				case <-ctx.Done():
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return runtime.Streams{In: in, Out: out, Err: errOut, Terminal: terminal, Resize: sizes}
}

// Exec implements streaming.Runtime.
func (s *sessions) Exec(ctx context.Context, id string, argv []string, in io.Reader, out, errOut io.WriteCloser, terminal bool, resize <-chan remotecommand.TerminalSize) error {
	ctx, cancel := untilHangUp(ctx)
	defer cancel()
	c, err := s.running(id)
	if err != nil {
		return err
	}
	code, err := s.rt.Exec(ctx, c.id, runtime.Launch{Argv: argv}, streams(ctx, in, out, errOut, terminal, resize))
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

// Attach implements streaming.Runtime.
func (s *sessions) Attach(ctx context.Context, id string, in io.Reader, out, errOut io.WriteCloser, terminal bool, resize <-chan remotecommand.TerminalSize) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := s.running(id)
	if err != nil {
		return err
	}
	return s.rt.Attach(ctx, c.id, streams(ctx, in, out, errOut, terminal, resize), c.Config.Message.GetStdinOnce())
}

// PortForward implements streaming.Runtime.
func (s *sessions) PortForward(ctx context.Context, id string, port int32, client io.ReadWriteCloser) error {
	p, err := s.readyPod(id)
	if err != nil {
		return err
	} else if port <= 0 || port > math.MaxUint16 {
		return fmt.Errorf("there is no port %d", port)
	}
	server, err := s.rt.Dial(ctx, p.id, sharedWithHost(p.namespaces()), uint16(port))
	if err != nil {
		return fmt.Errorf("cannot reach port %d in the pod: %w", port, err)
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	go func() {
		// A client that has said all it will may still want the answer.
		_, err := io.Copy(server, client)
		if half, ok := server.(*net.TCPConn); !ok || err != nil || half.CloseWrite() != nil {
			_ = server.Close()
		}
	}()
	if _, err := io.Copy(client, server); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
