//go:build windows

package windows

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/Microsoft/go-winio"
	"github.com/Microsoft/hcsshim/cmd/containerd-shim-runhcs-v1/options"
	"github.com/Microsoft/hcsshim/cmd/containerd-shim-runhcs-v1/stats"
	eventtypes "github.com/containerd/containerd/api/events"
	task "github.com/containerd/containerd/api/runtime/task/v2"
	events "github.com/containerd/containerd/api/services/ttrpc/events/v1"
	"github.com/containerd/containerd/api/types"
	tasktypes "github.com/containerd/containerd/api/types/task"
	_ "github.com/containerd/containerd/v2/core/runtime" // It registers the OCI spec's types, as it does in the real shim.
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/windows"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/kernel/stdio"
	"tasklet/runtime"
	"tasklet/runtime/conformance"
)

// shimTasks is the task service of one shim. It leaves what it was given in the files of its fakeHCS.
type shimTasks struct {
	task.TTRPCTaskService // These are the calls that we do not make.
	id                    string
	hcs                   fakeHCS
	events                events.TTRPCEventsService

	mu         sync.Mutex
	containers map[string]*fakeContainer
}

type fakeContainer struct {
	id      string
	spec    specs.Spec
	scratch string
	parents []string
	// job ends with the shim.
	job       job.Job
	processes map[string]*fakeProcess
}

type fakeProcess struct {
	container    *fakeContainer
	main         bool
	spec         specs.Process
	in, out, err net.Conn
	// handle is 0 until it starts.
	handle process.Handle
	code   uint32
	exited chan struct{}
}

var (
	errNotFound = status.Error(codes.NotFound, "not found")
	empty       = &emptypb.Empty{}
)

// publish fails, as the real shim's calls do, if nobody takes the event.
func (s *shimTasks) publish(ctx context.Context, event proto.Message) error {
	encoded, err := typeurl.MarshalAnyToProto(event)
	if err == nil {
		_, err = s.events.Forward(ctx, &events.ForwardRequest{Envelope: &types.Envelope{Event: encoded}})
	}
	return err
}

func (s *shimTasks) find(id, execID string) (*fakeProcess, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.containers[id]; c != nil && c.processes[execID] != nil {
		return c.processes[execID], nil
	}
	return nil, errNotFound
}

func (p *fakeProcess) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (c *fakeContainer) newProcess(spec specs.Process, terminal bool, in, out, errOut string) (p *fakeProcess, err error) {
	if terminal && errOut != "" || terminal != spec.Terminal {
		return nil, errors.New("the streams do not fit the terminal")
	}
	p = &fakeProcess{container: c, spec: spec, exited: make(chan struct{})}
	for conn, path := range map[*net.Conn]string{&p.in: in, &p.out: out, &p.err: errOut} {
		if path != "" {
			if *conn, err = winio.DialPipe(path, nil); err != nil {
				return nil, err
			}
		}
	}
	return p, nil
}

func checkCPU(resources *specs.WindowsResources) error {
	if resources == nil || resources.CPU == nil {
		return nil
	}
	cpu := resources.CPU
	if given := []bool{cpu.Count != nil, cpu.Shares != nil, cpu.Maximum != nil}; len(slices.DeleteFunc(given, func(set bool) bool { return !set })) > 1 {
		return errors.New("the CPU settings are mutually exclusive")
	}
	return nil
}

func (s *shimTasks) check(req *task.CreateTaskRequest, spec specs.Spec) error {
	if req.GetID() != s.id {
		sandbox, err := s.find(s.id, "")
		if err != nil || sandbox.handle == 0 || sandbox.hasExited() || spec.Annotations[sandboxAnnotation] != s.id {
			return errors.New("its sandbox is not running")
		}
		if sandbox.container.spec.Annotations[hostProcessAnnotation] != spec.Annotations[hostProcessAnnotation] {
			return errors.New("HostProcess must be the same as in the sandbox")
		}
	}
	if namespace := spec.Windows.Network.NetworkNamespace; namespace != "" && !exists(s.hcs.path("namespaces", namespace)) {
		return errors.New("no such namespace")
	}
	if len(req.GetRootfs()) != 1 || req.GetRootfs()[0].GetType() != "windows-layer" {
		return errors.New("invalid windows mount type")
	}
	if spec.Annotations[hostProcessAnnotation] == "true" {
		outside := exec.Command(self, conformance.PuppetFlag)
		outside.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_BREAKAWAY_FROM_JOB}
		if err := outside.Run(); err != nil {
			return fmt.Errorf("cannot leave the shim's job: %w", err)
		}
	}
	return checkCPU(spec.Windows.Resources)
}

func (s *shimTasks) Create(ctx context.Context, req *task.CreateTaskRequest) (*task.CreateTaskResponse, error) {
	spec, err := readSpec(req.GetBundle())
	if err != nil {
		return nil, err
	}
	given, err := typeurl.UnmarshalAny(req.GetOptions())
	if err != nil {
		return nil, err
	}
	if err := s.check(req, spec); err != nil {
		return nil, err
	}
	root := req.GetRootfs()[0]
	c := &fakeContainer{id: req.GetID(), spec: spec, scratch: root.GetSource()}
	for _, option := range root.GetOptions() {
		if list, found := strings.CutPrefix(option, "parentLayerPaths="); found {
			_ = json.Unmarshal([]byte(list), &c.parents)
		}
	}
	main, err := c.newProcess(*spec.Process, req.GetTerminal(), req.GetStdin(), req.GetStdout(), req.GetStderr())
	if err != nil {
		return nil, err
	}
	main.main = true
	c.processes = map[string]*fakeProcess{"": main}
	if c.job, err = job.NewKillOnClose(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.containers[c.id] = c
	s.mu.Unlock()
	return &task.CreateTaskResponse{}, errors.Join(
		writeFile(s.hcs.path("specs", c.id), []byte(contents(filepath.Join(req.GetBundle(), "config.json")))),
		writeFile(s.hcs.path("isolation", c.id), []byte(given.(*options.Options).GetSandboxIsolation().String())),
		os.WriteFile(filepath.Join(c.scratch, mountedTag), nil, 0o600),
		s.hcs.addSystem(fakeSystem{ID: c.id, Owner: filepath.Base(self), Scratch: c.scratch, Holder: os.Getpid()}),
		s.publish(ctx, &eventtypes.TaskCreate{ContainerID: c.id}),
	)
}

func (s *shimTasks) Exec(ctx context.Context, req *task.ExecProcessRequest) (*emptypb.Empty, error) {
	main, err := s.find(req.GetID(), "")
	if err != nil {
		return nil, err
	}
	var spec specs.Process
	if err := json.Unmarshal(req.GetSpec().GetValue(), &spec); err != nil {
		return nil, err
	}
	p, err := main.container.newProcess(spec, req.GetTerminal(), req.GetStdin(), req.GetStdout(), req.GetStderr())
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	main.container.processes[req.GetExecID()] = p
	s.mu.Unlock()
	return empty, s.publish(ctx, &eventtypes.TaskExecAdded{ContainerID: req.GetID()})
}

// command finds the program in the top directory of a layer. A working directory counts only if it is a mount.
func (p *fakeProcess) command() (process.Command, error) {
	c := p.container
	command := process.Command{
		Line: cmp.Or(p.spec.CommandLine, windows.ComposeCommandLine(p.spec.Args)), Dir: c.scratch,
		Env: append([]string{"USERNAME=" + p.spec.User.Username}, p.spec.Env...),
	}
	for _, mount := range c.spec.Mounts {
		if strings.EqualFold(mount.Destination[2:], filepath.Clean(strings.TrimPrefix(p.spec.Cwd, "C:"))) {
			// A working directory needs a drive letter, and a source names its volume by an ID.
			command.Dir = filepath.VolumeName(c.scratch) + mount.Source[len(filepath.VolumeName(mount.Source)):]
		}
	}
	for _, layer := range c.parents {
		if command.Program = filepath.Join(layer, "Files", strings.Fields(command.Line)[0]); exists(command.Program) {
			return command, nil
		}
	}
	return command, fmt.Errorf("%s: %w", command.Line, windows.ERROR_FILE_NOT_FOUND)
}

func (s *shimTasks) Start(ctx context.Context, req *task.StartRequest) (*task.StartResponse, error) {
	p, err := s.find(req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	}
	streams := runtime.Streams{In: p.in, Out: p.out, Err: p.err, Terminal: p.spec.Terminal}
	command, err := p.command()
	var child stdio.Child
	if err == nil {
		child, err = stdio.Start(command, process.Place{Jobs: []windows.Handle{windows.Handle(p.container.job)}, Breakaway: true}, stdio.ShapeOf(streams))
	}
	if err != nil {
		s.finish(p, 1)
		return nil, err
	}
	p.handle = child.Handle
	drain := child.Join(streams)
	go func() {
		child.Wait(context.Background())
		code, _ := child.ExitCode()
		drain(context.Background())
		s.finish(p, code)
	}()
	return &task.StartResponse{Pid: uint32(child.PID)}, s.publish(ctx, &eventtypes.TaskStart{ContainerID: req.GetID()})
}

// finish also tears a container down, before its end can be seen.
func (s *shimTasks) finish(p *fakeProcess, code uint32) {
	for _, conn := range []io.Closer{p.in, p.out, p.err} {
		if conn != nil {
			_ = conn.Close()
		}
	}
	if c := p.container; p.main {
		_ = c.job.Kill(context.Background())
		_ = s.hcs.Terminate(context.Background(), c.id)
		_ = s.hcs.UnmountScratch(c.scratch)
	}
	p.code = code
	close(p.exited)
}

func (s *shimTasks) Wait(_ context.Context, req *task.WaitRequest) (*task.WaitResponse, error) {
	p, err := s.find(req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	}
	<-p.exited
	return &task.WaitResponse{ExitStatus: p.code}, nil
}

// Kill ends a process for any signal, with the code that it has if it handles none.
func (s *shimTasks) Kill(_ context.Context, req *task.KillRequest) (*emptypb.Empty, error) {
	p, err := s.find(req.GetID(), req.GetExecID())
	switch {
	case err != nil || p.hasExited():
		return nil, errNotFound
	case req.GetAll() && !p.main, !slices.Contains([]uint32{0, 1, 2, 5, 6, 9, 15}, req.GetSignal()):
		return nil, status.Error(codes.FailedPrecondition, "invalid signal")
	case p.handle == 0:
		s.finish(p, 1)
	case req.GetSignal() == 9:
		p.handle.Terminate(job.KilledCode)
	default:
		p.handle.Terminate(uint32(windows.STATUS_CONTROL_C_EXIT))
	}
	return empty, nil
}

func (s *shimTasks) Delete(ctx context.Context, req *task.DeleteRequest) (*task.DeleteResponse, error) {
	p, err := s.find(req.GetID(), req.GetExecID())
	if err != nil {
		return nil, err
	} else if !p.hasExited() {
		return nil, status.Error(codes.FailedPrecondition, "it is running")
	}
	s.mu.Lock()
	delete(p.container.processes, req.GetExecID())
	s.mu.Unlock()
	return &task.DeleteResponse{ExitStatus: p.code}, s.publish(ctx, &eventtypes.TaskDelete{ContainerID: req.GetID()})
}

func (s *shimTasks) Shutdown(_ context.Context, req *task.ShutdownRequest) (*emptypb.Empty, error) {
	if req.GetID() == s.id {
		os.Exit(0)
	}
	return empty, nil
}

func (s *shimTasks) ResizePty(_ context.Context, req *task.ResizePtyRequest) (*emptypb.Empty, error) {
	return empty, writeFile(s.hcs.path("sizes", req.GetID()), fmt.Appendf(nil, "%dx%d", req.GetWidth(), req.GetHeight()))
}

func (s *shimTasks) Update(_ context.Context, req *task.UpdateTaskRequest) (*emptypb.Empty, error) {
	decoded, err := typeurl.UnmarshalAny(req.GetResources())
	if err != nil {
		return nil, err
	}
	if err := checkCPU(decoded.(*specs.WindowsResources)); err != nil {
		return nil, err
	}
	return empty, writeFile(s.hcs.path("updates", req.GetID()), req.GetResources().GetValue())
}

func (s *shimTasks) Stats(_ context.Context, req *task.StatsRequest) (*task.StatsResponse, error) {
	if _, err := s.find(req.GetID(), ""); err != nil {
		return nil, err
	}
	encoded, err := typeurl.MarshalAnyToProto(&stats.Statistics{Container: &stats.Statistics_Windows{Windows: &stats.WindowsContainerStatistics{
		Processor: &stats.WindowsContainerProcessorStatistics{TotalRuntimeNS: 3e9},
		Memory:    &stats.WindowsContainerMemoryStatistics{MemoryUsageCommitBytes: 8192, MemoryUsagePrivateWorkingSetBytes: 4096},
	}}})
	return &task.StatsResponse{Stats: encoded}, err
}

func (*shimTasks) Pids(context.Context, *task.PidsRequest) (*task.PidsResponse, error) {
	return &task.PidsResponse{Processes: []*tasktypes.ProcessInfo{{}}}, nil
}
