// Package servertest wires the server's packages as taskletd does, but on
// runtime/fake and a connection in memory. Only tests import it.
//
// A Node lives in a testing/synctest bubble. There time.Sleep takes no real
// time, and synctest.Wait returns when the node has done all that it can.
package servertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	cripb "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/fake"
	"tasklet/runtime/fetcher"
	"tasklet/runtime/images"
	"tasklet/server/agent"
	"tasklet/server/cri"
	"tasklet/server/resources"
	"tasklet/server/taskapi"
)

// Resources are those of every node.
const Resources = "cpus:4;mem:1024;disk:1024;ports:[31000-31009]"

// DiskInterval is how often a task with a disk limit is measured.
const DiskInterval = 15 * time.Second

// patience is on the bubble's clock. It ends a call that would wait for ever.
const patience = time.Hour

// Node is a host, and the daemon on it if one runs.
type Node struct {
	Host *fake.Host
	// Users and DefaultUser apply from the next Start.
	Users       *fake.Users
	DefaultUser string
	// GPUs names devices, which the node has besides its Resources.
	GPUs []string

	// The clients and Ctx are new after each Start. Ctx ends with the daemon.
	pb.TaskServiceClient
	CRI     cripb.RuntimeServiceClient
	Volumes pb.VolumeServiceClient
	Ctx     context.Context

	t       *testing.T
	dataDir string
	daemon  atomic.Pointer[daemon]
}

type daemon struct {
	runtime  *fake.Runtime
	images   *images.Store
	listener *bufconn.Listener
	cancel   context.CancelFunc
	close    func()
}

// NewNode returns a node whose daemon has not started. Call it in a bubble, in a
// test that is not parallel, since the daemon's log goes to the test's.
func NewNode(t *testing.T) *Node {
	slog.SetDefault(slog.New(slog.NewTextHandler(t.Output(), nil)))
	host := fake.NewHost()
	n := &Node{Host: host, Users: &fake.Users{Host: host, IDs: runtime.UserRange{First: 70000, Last: 79999}}, t: t, dataDir: t.TempDir()}
	t.Cleanup(func() {
		n.Kill()
		host.Reboot()
		synctest.Wait()
		slog.SetDefault(slog.New(slog.DiscardHandler))
	})
	return n
}

// Start opens a daemon, and returns once that has nothing more to do.
func (n *Node) Start() *Node {
	n.t.Helper()
	text := Resources
	if len(n.GPUs) > 0 {
		text += fmt.Sprint(";gpus:", len(n.GPUs))
	}
	total, err := resources.Parse(text)
	require.NoError(n.t, err)
	rt, files := n.Host.Open(), disk.Disk{OS: plainFiles{}}
	store := images.Open(images.Config{Dir: filepath.Join(n.dataDir, "images"), Layers: emptyLayers{}, Disk: files})
	node, err := agent.Open(n.t.Context(), agent.Config{
		Runtime:      rt,
		Containers:   rt,
		Images:       store,
		Fetcher:      fetcher.New(fetcher.Options{CacheDir: filepath.Join(n.dataDir, "fetched"), StallTimeout: time.Minute, CacheBytes: 1 << 20, MaxBytes: 1 << 30}),
		Disk:         files,
		DataDir:      n.dataDir,
		DiskInterval: DiskInterval,
		Resources:    total,
		DynamicUsers: n.Users,
		DefaultUser:  n.DefaultUser,
		GPUs:         n.GPUs,
		LaunchCRI:    cri.Launch,
	})
	require.NoError(n.t, err)
	server := taskapi.NewServer(node, store)
	containers := cri.New(cri.Config{Agent: node, Runtime: rt, Images: store, HistoryDir: n.PodHistoryDir()})
	containers.Register(server)
	listener := bufconn.Listen(64 << 10)
	go func() { _ = server.Serve(listener) }()

	conn, err := grpc.NewClient("passthrough:///node", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	require.NoError(n.t, err)
	n.TaskServiceClient = pb.NewTaskServiceClient(conn)
	n.CRI = cripb.NewRuntimeServiceClient(conn)
	n.Volumes = pb.NewVolumeServiceClient(conn)
	d := &daemon{runtime: rt, images: store, listener: listener, close: func() {
		node.Close()
		server.Stop()
		containers.Close()
		_ = conn.Close()
	}}
	n.Ctx, d.cancel = context.WithTimeout(n.t.Context(), patience)
	n.daemon.Store(d)
	synctest.Wait()
	return n
}

// PodHistoryDir has what CRI keeps for the time after a reboot.
func (n *Node) PodHistoryDir() string { return filepath.Join(n.dataDir, "cri") }

// Dial connects to the daemon, if one runs.
func (n *Node) Dial(ctx context.Context) (net.Conn, error) {
	d := n.daemon.Load()
	if d == nil {
		return nil, errors.New("the daemon is down")
	}
	return d.listener.DialContext(ctx)
}

// DataDir is the data folder, which outlasts each daemon.
func (n *Node) DataDir() string { return n.dataDir }

// Crash takes the runtime from the daemon, so that it can change nothing more,
// and ends Ctx. It may be called in an interceptor. Kill or Restart must follow.
func (n *Node) Crash() {
	if d := n.daemon.Load(); d != nil {
		_ = d.runtime.Close()
		d.cancel()
	}
}

// Kill is as SIGKILL.
func (n *Node) Kill() {
	n.Crash()
	n.Stop()
}

// Stop is as SIGTERM.
func (n *Node) Stop() {
	if d := n.daemon.Swap(nil); d != nil {
		d.close()
		d.cancel()
		_ = d.runtime.Close()
		synctest.Wait()
	}
}

// Restart kills the daemon and starts another.
func (n *Node) Restart() {
	n.t.Helper()
	n.Kill()
	n.Start()
}

// Pass lets time go by, and then the nodes do all that has fallen due.
func Pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}
