//go:build linux

package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"tasklet/api/mesos/scheduler"
	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/testbed"
	"tasklet/hack/bench/figures"
	"tasklet/server/mesos/translate"
)

const simulatedNodes, tasksOnEach, simulatedFrameworks = 200, 100, 4

// simulatedNode answers the shim as a node with running tasks would, and runs nothing.
type simulatedNode struct {
	pb.UnimplementedTaskServiceServer
	pb.UnimplementedMesosServiceServer
	id         string
	frameworks []*pb.Framework
	// subscriptions counts those of all nodes. The shim subscribes once it has listed a framework's tasks.
	subscriptions *atomic.Int64
}

func cpus(amount float64) []*pb.Resource {
	return []*pb.Resource{{Name: "cpus", Value: &pb.Resource_Scalar{Scalar: amount}}, {Name: "mem", Value: &pb.Resource_Scalar{Scalar: 1024 * amount}}}
}

func (n simulatedNode) GetNode(context.Context, *pb.GetNodeRequest) (*pb.GetNodeResponse, error) {
	return &pb.GetNodeResponse{Node: &pb.Node{Id: n.id, BootId: "boot", Hostname: n.id, Total: cpus(2 * tasksOnEach), Free: cpus(tasksOnEach), LiveTasks: tasksOnEach}}, nil
}

func (n simulatedNode) ListFrameworks(context.Context, *pb.ListFrameworksRequest) (*pb.ListFrameworksResponse, error) {
	return &pb.ListFrameworksResponse{Frameworks: n.frameworks}, nil
}

func (n simulatedNode) RegisterFramework(context.Context, *pb.RegisterFrameworkRequest) (*pb.RegisterFrameworkResponse, error) {
	return &pb.RegisterFrameworkResponse{}, nil
}

func (n simulatedNode) ListTasks(_ context.Context, req *pb.ListTasksRequest) (*pb.ListTasksResponse, error) {
	listed := &pb.ListTasksResponse{}
	for i := range tasksOnEach / simulatedFrameworks {
		id := fmt.Sprint(n.id, ".", i)
		listed.Tasks = append(listed.Tasks, &pb.Task{
			FrameworkId: req.GetFrameworkId(), Incarnation: id, Status: &pb.Status{State: pb.TaskState_TASK_RUNNING, Time: timestamppb.Now()},
			Spec: &pb.TaskSpec{Id: id, Name: "service", Role: "*", Resources: cpus(1), Command: &pb.Command{Shell: "exec ./service"}},
		})
	}
	return listed, nil
}

func (n simulatedNode) Reconcile(ctx context.Context, req *pb.ReconcileRequest) (*pb.ReconcileResponse, error) {
	listed, err := n.ListTasks(ctx, &pb.ListTasksRequest{FrameworkId: req.GetFrameworkId()})
	answer := &pb.ReconcileResponse{}
	for _, task := range listed.GetTasks() {
		answer.Updates = append(answer.Updates, &pb.Update{
			TaskId: task.GetSpec().GetId(), Incarnation: task.GetIncarnation(), Status: task.GetStatus(), LatestState: pb.TaskState_TASK_RUNNING,
		})
	}
	return answer, err
}

func (n simulatedNode) Subscribe(_ *pb.SubscribeRequest, stream pb.TaskService_SubscribeServer) error {
	n.subscriptions.Add(1)
	<-stream.Context().Done()
	return nil
}

func (n simulatedNode) Contend(stream pb.MesosService_ContendServer) (err error) {
	for err == nil {
		if _, err = stream.Recv(); err == nil {
			err = stream.Send(&pb.ContendResponse{Settled: true})
		}
	}
	return err
}

// simulate returns the shim's flags for the nodes.
func simulate(b *testing.B, infos []*mesos.FrameworkInfo, subscriptions *atomic.Int64) (flags []string) {
	dir, err := os.MkdirTemp("", "nodes") // A socket's path must be short.
	require.NoError(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(dir) })
	var frameworks []*pb.Framework
	for _, info := range infos {
		stored, err := translate.NewFramework(info, 1)
		require.NoError(b, err)
		frameworks = append(frameworks, &pb.Framework{Spec: stored.Spec})
	}
	for i := range simulatedNodes {
		socket := filepath.Join(dir, strconv.Itoa(i))
		listener, err := net.Listen("unix", socket)
		require.NoError(b, err)
		server := grpc.NewServer()
		node := simulatedNode{id: fmt.Sprint("node", i), frameworks: frameworks, subscriptions: subscriptions}
		pb.RegisterTaskServiceServer(server, node)
		pb.RegisterMesosServiceServer(server, node)
		go func() { _ = server.Serve(listener) }()
		b.Cleanup(server.Stop)
		flags = append(flags, "--node", socket)
	}
	return flags
}

// receive reads events until count, which is given each, has added up to a number.
func receive(b *testing.B, session *scheduler.Session, number int, count func(*mesos.Event) int) {
	for number > 0 {
		event, err := session.Next()
		require.NoError(b, err)
		number -= count(event)
	}
}

func BenchmarkShimAtScale(b *testing.B) {
	const rounds = 5
	var infos []*mesos.FrameworkInfo
	for i := range simulatedFrameworks {
		infos = append(infos, &mesos.FrameworkInfo{Id: mesos.NewID(fmt.Sprint("f", i)), Name: new("bench"), User: new(""), FailoverTimeout: new(3600.0)})
	}
	var subscriptions atomic.Int64
	shim := testbed.NewShim(b, append(simulate(b, infos, &subscriptions), "--no-auth")...)
	var recovery, round samples
	for range rounds {
		shim.Kill()
		subscriptions.Store(0)
		var sessions []*scheduler.Session
		recovery.Time(func() {
			shim.Start()
			testbed.Eventually(b, "every task is listed", func() bool { return subscriptions.Load() == simulatedNodes*simulatedFrameworks })
			for _, info := range infos {
				session, err := scheduler.Master{URL: "http://" + shim.Address}.Subscribe(b.Context(), &mesos.Call_Subscribe{FrameworkInfo: info, SuppressedRoles: []string{"*"}})
				require.NoError(b, err)
				sessions = append(sessions, session)
				require.NoError(b, session.Call(b.Context(), &mesos.Call{Type: mesos.Call_RECONCILE.Enum(), Reconcile: &mesos.Call_Reconcile{}}))
				receive(b, session, simulatedNodes*tasksOnEach/simulatedFrameworks, func(event *mesos.Event) int {
					return map[bool]int{true: 1}[event.GetUpdate().GetStatus().GetState() == mesos.TaskState_TASK_RUNNING]
				})
			}
		})

		// The first holds every offer while the others ask for some. Its leaving then has all the nodes shared out among them.
		revive := &mesos.Call{Type: mesos.Call_REVIVE.Enum()}
		offers := func(event *mesos.Event) int { return len(event.GetOffers().GetOffers()) }
		require.NoError(b, sessions[0].Call(b.Context(), revive))
		receive(b, sessions[0], simulatedNodes, offers)
		offered := make(chan int, simulatedNodes)
		for _, session := range sessions[1:] {
			require.NoError(b, session.Call(b.Context(), revive))
			go func() {
				for event, err := session.Next(); err == nil; event, err = session.Next() {
					offered <- offers(event)
				}
			}()
		}
		round.Time(func() {
			require.NoError(b, sessions[0].Close())
			for left := simulatedNodes; left > 0; {
				select {
				case count := <-offered:
					left -= count
				case <-time.After(testbed.Patience):
					b.Fatalf("%d nodes were never offered", left)
				}
			}
		})
	}
	s := section("The Mesos shim with 200 simulated nodes and 20,000 tasks")
	s.print(figures.Row{What: "A round of offers", Value: round.Millis(50), Unit: "ms", AtMost: 1000})
	s.print(figures.Row{What: "SIGKILL until every task is reconciled", Value: recovery.Millis(50), Unit: "ms", AtMost: 10_000})
}
