//go:build windows

package windows

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/platform_windows/backend/containers"
	"tasklet/platform_windows/kernel/section"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
	"tasklet/runtime/images"
)

func TestContainersOnTheFakeOutliveDaemonAndKeeper(t *testing.T) {
	n := newFakeNode(t).start()
	spec := asking(asking(n.spec("exits", "env WORD", "env MESOS_SANDBOX", "env USERNAME", "await go", "exit 42"), "mem", 100), "cpus", 0.5)
	spec.Command = &pb.Command{Environment: []*pb.EnvironmentVariable{{Name: "WORD", Value: "task"}}}
	exits := n.launch(spec)
	killed := n.launch(n.spec("killed", "sleep"))
	require.NotNil(t, exits.GetStartTime(), exits.GetStatus().GetMessage())
	resources := n.ociSpec(exits.GetIncarnation()).Windows.Resources
	require.EqualValues(t, 100<<20, *resources.Memory.Limit)
	require.EqualValues(t, 50, *resources.CPU.Shares)

	n.stop()
	kill(t, n.keeperPID(t))
	eventually(t, "the output is copied with both down", func() bool { return output(exits) == "task\nC:\\mesos\\sandbox\nContainerUser\n" })
	n.start()
	require.Len(t, n.hcs.systems(), 2)
	stats, err := n.agent.Tasks.Stats(n.ctx, client.Ref(killed))
	require.NoError(t, err)
	require.EqualValues(t, 3, stats.GetCpuTime().GetSeconds())
	update := func(name string, amount float64) string {
		_, err := n.agent.Tasks.UpdateResources(&pb.UpdateTaskResourcesRequest{Task: client.Ref(exits), Resources: asking(&pb.TaskSpec{}, name, amount).GetResources()})
		require.NoError(t, err)
		return contents(n.hcs.path("updates", exits.GetIncarnation()))
	}
	require.Empty(t, update("disk", 500))
	require.JSONEq(t, `{"memory": {"limit": 209715200}, "cpu": {"shares": 50}}`, update("mem", 200))
	_, err = n.rt.Images().Remove(n.image)
	require.NoError(t, err)
	require.Len(t, n.files(`images\layers`), 2, "containers run on them")

	require.NoError(t, os.WriteFile(exits.GetSandbox()+`\go`, nil, 0o644))
	require.EqualValues(t, 42, n.wait(exits).GetExitCode())
	_, err = n.agent.Tasks.Kill(client.Ref(killed), &pb.KillPolicy{GracePeriod: durationpb.New(time.Hour)})
	require.NoError(t, err)
	require.EqualValues(t, 0xC000013A, n.wait(killed).GetExitCode(), "a shutdown")
	eventually(t, "all is removed", func() bool { return len(n.hcs.systems())+len(n.files(`images\layers`)) == 0 })
}

func TestAChecksConnectionReachesTheContainerAndNeverTheHost(t *testing.T) {
	n := newFakeNode(t).start()
	connectTo := func(task *pb.Task) func(uint16) (net.Conn, error) {
		return func(port uint16) (net.Conn, error) {
			return n.rt.Connect(n.ctx, runtime.ID(task.GetIncarnation()), netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port))
		}
	}
	_, err := connectTo(n.launch(n.spec("alone", "sleep")))(greetOnce(t, "127.0.0.1"))
	require.ErrorContains(t, err, "it has no network")

	n.installCNI(t)
	spec := n.spec("web", "sleep")
	spec.Container.Image = n.push("web", v1.Config{Entrypoint: []string{"app.exe", conformance.PuppetFlag}, Volumes: map[string]struct{}{"D:": {}}})
	web := n.launch(spec)
	require.Equal(t, []string{"127.0.0.2"}, web.GetAddresses())
	requireGreeting(t, "127.0.0.2", connectTo(web))
	require.Equal(t, "D:", n.ociSpec(web.GetIncarnation()).Mounts[0].Destination, "the image's VOLUME")
}

func TestWhatGoesWrongWithContainersOnTheFake(t *testing.T) {
	n := newFakeNode(t).start()
	missing := n.spec("missing")
	missing.Command = &pb.Command{Argv: []string{"absent.exe"}}
	require.Contains(t, n.wait(n.launch(missing)).GetMessage(), "absent.exe")
	networked := n.spec("networked", "sleep")
	networked.Container.Network = pb.Network_NETWORK_CNI
	require.Contains(t, n.wait(n.launch(networked)).GetMessage(), "no CNI network")

	unwatched := n.launch(n.spec("unwatched", "sleep"))
	kill(t, int(unwatched.GetPid()))
	require.Equal(t, pb.TaskState_TASK_GONE, n.wait(unwatched).GetState(), "a supervisor's own exit code is not the task's")
	eventually(t, "its container is removed", func() bool { return len(n.hcs.systems()) == 0 })

	// One whose record is lost is still found, and is left alone until it is killed.
	lost := n.launch(n.spec("lost", "sleep"))
	n.stop()
	records := section.NewStore(n.objects())
	require.NoError(t, records.Remove(runtime.ID(lost.GetIncarnation())))
	n.start()
	ref := &pb.TaskRef{TaskId: lost.GetIncarnation()}
	found, err := n.agent.Tasks.Kill(ref, &pb.KillPolicy{GracePeriod: durationpb.New(0)})
	require.NoError(t, err)
	require.NotEmpty(t, found.GetDamage())
	eventually(t, "it is removed", func() bool { return len(n.hcs.systems())+len(n.files(string(n.objects()))) == 0 })
}

// The first release made compute systems itself, with the instance as their owner.
func TestAContainerOfTheFirstReleaseIsFoundStoppedAndRemoved(t *testing.T) {
	n := newFakeNode(t).start()
	manager := containers.Manager{Service: n.hcs, Instance: n.objects(), Dir: n.dir + `\old`, Images: n.rt.Images()}
	id := runtime.NewID()
	system := string(n.objects()) + "-" + string(id)
	scratch := filepath.Join(manager.Dir, string(id), string(id))
	require.NoError(t, writeFile(scratch+`\`+mountedTag, nil))
	require.NoError(t, writeFile(scratch+`\..\stack.json`, []byte(`{"version":1,"layers":["top","base"],"volume":"V:","process":{"CommandLine":"app","User":"me"}}`)))
	n.stop()
	require.NoError(t, n.hcs.addSystem(fakeSystem{ID: system, Owner: string(n.objects()), Scratch: scratch, Holder: os.Getpid()}))
	stranger := fakeSystem{ID: string(runtime.NewID()), Owner: "containerd-shim-runhcs-v1.exe", Holder: os.Getpid()}
	require.NoError(t, n.hcs.addSystem(stranger))

	used, err := containers.Layers{ContainersDir: manager.Dir}.InUse()
	require.NoError(t, err)
	require.Equal(t, map[images.LayerName]bool{"top": true, "base": true}, used)
	require.Equal(t, map[runtime.ID]bool{id: true}, manager.List())
	require.NoError(t, manager.Shutdown(n.ctx, id))
	require.Equal(t, []string{system}, n.hcs.names("shutdowns"))
	require.NoError(t, manager.Terminate(n.ctx, id))
	require.NoError(t, manager.Remove(n.ctx, id))
	require.Empty(t, manager.List())
	require.Equal(t, []fakeSystem{stranger}, n.hcs.systems())
	require.NoError(t, n.hcs.Terminate(n.ctx, stranger.ID))
}
