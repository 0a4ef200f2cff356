//go:build windows

package windows

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/Microsoft/go-winio"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cripb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/registry"
	"tasklet/platform_windows/backend"
	"tasklet/platform_windows/kernel/files"
	"tasklet/platform_windows/kernel/pipe"
	"tasklet/runtime/cni"
	"tasklet/runtime/conformance"
	"tasklet/runtime/fetcher"
	"tasklet/server/agent"
	"tasklet/server/cri"
)

// daemonRole makes the test program a daemon that serves CRI on the stand-ins. The instance's name, its directory and the pause image follow.
const daemonRole = "-daemon"

// fakeNode is the daemon's parts on the stand-ins, with the real keeper and supervisors.
// They run in this process after start, or in a process of their own after startDaemon.
type fakeNode struct {
	instance
	t            *testing.T
	ctx          context.Context
	hcs          fakeHCS
	registry     *registry.Registry
	layers       []v1.Layer
	image, pause string

	parts
	daemon *exec.Cmd
	// api and images reach that process.
	api    cripb.RuntimeServiceClient
	images cripb.ImageServiceClient
}

type parts struct {
	rt    *backend.Backend
	agent *agent.Agent
	cri   *cri.Service
}

func (in instance) fakeConfig(pause string) backend.Config {
	return in.backendConfig(backend.Config{
		HCS: in.fakeHCS(), Shim: self, PauseImage: pause, Network: cni.Network{ConfDir: in.dir + `\cni`, BinDirs: []string{in.dir + `\cni`}},
	})
}

func (in instance) openParts(ctx context.Context, pause string) (p parts, err error) {
	if p.rt, err = backend.Open(ctx, in.fakeConfig(pause)); err != nil {
		return p, err
	}
	p.agent, err = agent.Open(ctx, agent.Config{
		Runtime: p.rt, Containers: p.rt, Disk: files.Disk, DataDir: in.dir + `\data`, LaunchCRI: cri.Launch,
		Fetcher: fetcher.New(fetcher.Options{CacheDir: in.dir + `\cache`}),
	})
	if err == nil {
		p.cri = cri.New(cri.Config{Agent: p.agent, Runtime: p.rt, Images: p.rt.Images(), HistoryDir: in.dir + `\cri`})
	}
	return p, err
}

func fakeDaemon(name, dir, pause string) error {
	p, err := instance{name, dir}.openParts(context.Background(), pause)
	if err != nil {
		return err
	}
	listener, err := pipe.Listen(`\\.\pipe\` + name)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	p.cri.Register(server)
	return server.Serve(listener)
}

var programBytes = sync.OnceValue(func() string { return contents(self) })

func newFakeNode(t *testing.T) *fakeNode {
	t.Parallel()
	n := &fakeNode{instance: newInstance(t), t: t, registry: registry.New(t)}
	var cancel context.CancelFunc
	n.ctx, cancel = context.WithTimeout(t.Context(), 2*patience)
	n.hcs = n.fakeHCS()
	t.Cleanup(func() {
		defer cancel()
		n.requireNothingLeft()
		require.NoError(t, os.RemoveAll(n.hcs.root))
	})
	n.registry.AllowPlainHTTP(n.dir + `\registries`)
	n.layers = []v1.Layer{
		registry.Layer(t, []registry.File{registry.Program("Files/app.exe", "hidden by the next layer")}),
		registry.Layer(t, []registry.File{registry.Program("Files/app.exe", programBytes())}, tarball.WithCompressionLevel(gzip.NoCompression)),
	}
	n.image = n.push("app", v1.Config{Entrypoint: []string{"app.exe", conformance.PuppetFlag}, Env: []string{"Word=image"}, User: "ContainerUser"})
	n.pause = n.push("pause", v1.Config{Entrypoint: []string{"app.exe", conformance.PuppetFlag, "sleep"}})
	t.Cleanup(func() {
		n.stop()
		n.killDaemon()
		if t.Failed() {
			t.Logf("the daemon's log:\n%s\nthe keeper's log:\n%s", contents(n.dir+`\taskletd.log`), contents(n.dir+`\run\keeper.log`))
		}
		purge(t, n.fakeConfig(""))
	})
	return n
}

func (n *fakeNode) push(name string, config v1.Config) string {
	return n.registry.Push(name, registry.Image(n.t, config, n.layers...))
}

func (n *fakeNode) requireNothingLeft() {
	n.t.Helper()
	require.Empty(n.t, n.hcs.systems())
	require.Empty(n.t, n.hcs.names("namespaces"))
	require.Empty(n.t, n.hcs.names("leases"))
	for _, suffix := range []string{"", "-networks", "-cni"} {
		require.Empty(n.t, n.files(string(n.objects())+suffix))
	}
}

func (n *fakeNode) start() *fakeNode {
	var err error
	n.parts, err = n.openParts(n.ctx, n.pause)
	require.NoError(n.t, err)
	return n
}

func (n *fakeNode) stop() {
	if n.agent != nil {
		n.agent.Close()
		require.NoError(n.t, n.rt.Close())
		n.parts = parts{}
	}
}

func dialCRI(t *testing.T, address string) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///pipe", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return winio.DialPipeContext(ctx, address) }))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	eventually(t, "CRI is served", func() bool {
		conn.ResetConnectBackoff()
		_, err := cripb.NewRuntimeServiceClient(conn).Version(t.Context(), &cripb.VersionRequest{})
		return err == nil
	})
	return conn
}

func (n *fakeNode) startDaemon() *fakeNode {
	log, err := files.OpenOutput(n.dir + `\taskletd.log`)
	require.NoError(n.t, err)
	defer log.Close()
	n.daemon = exec.Command(self, daemonRole, n.name, n.dir, n.pause)
	n.daemon.Stderr = log
	require.NoError(n.t, n.daemon.Start())
	conn := dialCRI(n.t, `\\.\pipe\`+n.name)
	n.api = cripb.NewRuntimeServiceClient(conn)
	n.images = cripb.NewImageServiceClient(conn)
	return n
}

func (n *fakeNode) killDaemon() {
	if n.daemon != nil {
		kill(n.t, n.daemon.Process.Pid)
		_ = n.daemon.Wait()
		n.daemon = nil
	}
}

func (n *fakeNode) files(dir string) []fs.DirEntry {
	entries, _ := os.ReadDir(filepath.Join(n.dir, "data", dir))
	return entries
}

// ociSpec is what the shim was given for a container.
func (n *fakeNode) ociSpec(id string) (spec specs.Spec) {
	require.NoError(n.t, json.Unmarshal([]byte(contents(n.hcs.path("specs", id))), &spec))
	return spec
}

func (n *fakeNode) spec(id string, steps ...string) *pb.TaskSpec {
	return &pb.TaskSpec{Id: id, Container: &pb.Container{Image: n.image, Args: steps}}
}

func (n *fakeNode) launch(spec *pb.TaskSpec) *pb.Task {
	launched, err := n.agent.Tasks.Launch(n.ctx, &pb.LaunchTaskRequest{Spec: spec})
	require.NoError(n.t, err)
	return launched.GetTask()
}

func (n *fakeNode) wait(task *pb.Task) *pb.Status {
	ended, err := n.agent.Tasks.Wait(n.ctx, client.Ref(task))
	require.NoError(n.t, err)
	return ended.GetStatus()
}
