// Package executorapi serves the Mesos v1 executor API to the custom executors of one node. Unlike
// the rest of server/mesos it runs in taskletd. It validates, translates and calls the agent, and
// touches only its clients' connections.
package executorapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/v1/executor"
	pb "tasklet/api/tasklet/v1"
	"tasklet/server/agent"
	"tasklet/server/intake"
	"tasklet/server/mesos/httpcall"
	"tasklet/server/mesos/translate"
	"tasklet/server/model"
)

const (
	// timeout is for a request, and for the writing of one event.
	timeout = 30 * time.Second
	// maxConnections leaves each executor of a full node its subscription and one more.
	maxConnections = 2 * model.MaxLiveTasks
)

// Server listens only once it is asked to, so that a node without executors has no port open.
type Server struct {
	// Address must be the same for each daemon of a node, since its executors outlive them.
	Address string

	mu   sync.Mutex
	http *http.Server
}

// Serve is an agent's ServeExecutors.
func (s *Server) Serve(node *agent.Agent) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.http != nil {
		return s.Address, nil
	}
	listener, err := net.Listen("tcp", s.Address)
	if err != nil {
		return "", err
	}
	h := handler{node: node, reader: httpcall.Reader{Budget: intake.NewBudget(), BodyBytes: intake.MaxBytes}}
	mux := http.NewServeMux()
	mux.Handle("POST /api/v1/executor", h)
	mux.Handle("POST /slave(1)/api/v1/executor", h) // Mesos's own library puts the ID of MESOS_SLAVE_PID first.
	server := httpcall.NewServer(mux, httpcall.Limits{Connections: maxConnections, Header: timeout, Read: timeout, Write: timeout})
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connectionKey{}, &connection{caller: addressOf(conn.RemoteAddr()), server: addressOf(conn.LocalAddr())})
	}
	s.http = server
	go func() {
		if err := server.Serve(httpcall.LimitHeads(listener)); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("executors are no longer served", "error", err)
		}
	}()
	slog.Info("serving executors", "address", s.Address)
	return s.Address, nil
}

// Close ends every subscription. The executors go on, and subscribe to the next daemon.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.http != nil {
		_ = s.http.Close()
	}
}

func addressOf(address net.Addr) netip.AddrPort { return address.(*net.TCPAddr).AddrPort() }

type connectionKey struct{}

// connection remembers whose it is, since that takes a search. It carries one request at a time.
type connection struct {
	caller, server netip.AddrPort
	ref            *pb.TaskRef
	executor       agent.Executor
}

type handler struct {
	node   *agent.Agent
	reader httpcall.Reader
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h.serve(w, r); err != nil {
		httpcall.Refuse(w, err)
	}
}

func (h handler) serve(w http.ResponseWriter, r *http.Request) error {
	conn := r.Context().Value(connectionKey{}).(*connection)
	call := &executor.Call{}
	release, err := h.reader.Read(w, r, conn.ref.GetFrameworkId(), call)
	if err != nil {
		return err
	}
	defer release()
	ref := &pb.TaskRef{FrameworkId: call.GetFrameworkId().GetValue(), TaskId: translate.ExecutorTaskID(call.GetExecutorId().GetValue())}
	if conn.ref.GetFrameworkId() != ref.GetFrameworkId() || conn.ref.GetTaskId() != ref.GetTaskId() {
		found, err := h.node.Executors.Authenticate(r.Context(), ref, conn.caller, conn.server)
		if err != nil {
			w.Header().Set("Connection", "close") // Only an executor may keep a connection.
			return err
		}
		conn.ref = ref
		conn.executor = found
	}

	switch kind := call.GetType(); {
	case kind == executor.Call_SUBSCRIBE && call.GetSubscribe() != nil:
		return h.subscribe(w, r, conn, call.GetSubscribe(), release)
	case kind == executor.Call_UPDATE && call.GetUpdate() != nil:
		status := call.GetUpdate().GetStatus()
		if err = report(conn.executor, status); err == nil {
			conn.executor.Acknowledge(status.GetTaskId().GetValue(), status.GetUuid())
		}
	case kind == executor.Call_MESSAGE && call.GetMessage() != nil:
		err = conn.executor.SendToScheduler(call.GetMessage().GetData())
	case kind != executor.Call_HEARTBEAT:
		err = fmt.Errorf("the call's type is %v, which is unknown or lacks the field of its name", kind)
	}
	if err == nil {
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}

func report(e agent.Executor, given *mesos.TaskStatus) error {
	if len(given.GetUuid()) != len(uuid.Nil) {
		return errors.New("an update needs a uuid of 16 bytes")
	}
	status, err := translate.FromExecutor(given, time.Now())
	if err != nil {
		return err
	}
	return e.Report(given.GetTaskId().GetValue(), given.GetUuid(), status)
}

// subscribe calls release when it is done with the call, which the stream long outlives.
func (h handler) subscribe(w http.ResponseWriter, r *http.Request, conn *connection, call *executor.Call_Subscribe, release func()) error {
	encoding, err := httpcall.Negotiate(r)
	if err != nil {
		return err
	}
	first, err := h.subscribed(conn)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, task := range call.GetUnacknowledgedTasks() {
		known[task.GetTaskId().GetValue()] = true
	}
	var recorded []*mesos.TaskStatus
	for _, status := range inOrder(call.GetUnacknowledgedUpdates()) {
		known[status.GetTaskId().GetValue()] = true
		switch err := report(conn.executor, status); {
		case err == nil:
			recorded = append(recorded, status)
		case grpcstatus.Code(err) == codes.Unavailable && !errors.Is(err, model.ErrBacklog):
			return err // It subscribes again, with the same updates.
		default:
			// A backlog lasts as long as the framework is away, which must not cost the executor its subscription.
			slog.Warn("an executor's update is refused", "executor", conn.ref.GetTaskId(), "error", err)
		}
	}
	stream, err := conn.executor.Subscribe(known)
	if err != nil {
		return err
	}
	defer stream.Close()
	for _, status := range recorded {
		conn.executor.Acknowledge(status.GetTaskId().GetValue(), status.GetUuid())
	}
	release()

	httpcall.Stream(w, r, encoding, timeout, func() (*executor.Event, error) {
		if event := first; event != nil {
			first = nil
			return event, nil
		}
		event, err := stream.Next(r.Context())
		if err != nil {
			return nil, err
		}
		return eventOf(event)
	})
	return nil
}

// inOrder sorts updates as they must have been made. Libraries keep them in a hash table, and send them in any order.
func inOrder(updates []*executor.Call_Update) (statuses []*mesos.TaskStatus) {
	for _, update := range updates {
		statuses = append(statuses, update.GetStatus())
	}
	rank := func(status *mesos.TaskStatus) int32 {
		return min(pb.TaskState_value[status.GetState().String()], int32(pb.TaskState_TASK_FINISHED))
	}
	slices.SortStableFunc(statuses, func(a, b *mesos.TaskStatus) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.GetTimestamp(), b.GetTimestamp()))
	})
	return statuses
}
