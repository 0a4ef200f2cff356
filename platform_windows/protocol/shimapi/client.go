//go:build windows

package shimapi

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/Microsoft/go-winio"
	"github.com/Microsoft/hcsshim/cmd/containerd-shim-runhcs-v1/stats"
	task "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/ttrpc"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"tasklet/runtime"
)

// Signal is the shim's number for a console event, or for a kill.
type Signal uint32

// The signals.
const (
	CtrlC     Signal = 0
	CtrlBreak Signal = 1
	Kill      Signal = 9
	Shutdown  Signal = 15
)

// ProcessID names an exec in its container.
type ProcessID string

// Main is the container's own process.
const Main ProcessID = ""

// Client is a connection to one container's shim. A call gives runtime.ErrNotRunning if the shim, the container or the process has gone.
type Client struct {
	container Container
	id        string
	conn      *ttrpc.Client
	tasks     task.TTRPCTaskService
}

// Dial connects to the shim that StartShim gave the container.
func (c Container) Dial(ctx context.Context) (*Client, error) {
	address, err := os.ReadFile(filepath.Join(c.Bundle, addressFile))
	if err != nil {
		return nil, translate(err)
	}
	pipe, err := winio.DialPipeContext(ctx, string(address))
	if err != nil {
		return nil, translate(err)
	}
	conn := ttrpc.NewClient(pipe)
	return &Client{container: c, id: string(c.ID), conn: conn, tasks: task.NewTTRPCTaskClient(conn)}, nil
}

// Close leaves the shim running.
func (c *Client) Close() { _ = c.conn.Close() }

func translate(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ttrpc.ErrClosed) || status.Code(err) == codes.NotFound {
		return runtime.ErrNotRunning
	}
	return plain(err)
}

// plain drops the wrapping of a shim's answer.
func plain(err error) error {
	if answer, ok := status.FromError(err); ok && err != nil {
		return errors.New(answer.Message())
	}
	return err
}

// encodeSpec wraps a type of the OCI spec as containerd does.
func encodeSpec[T specs.Process | specs.WindowsResources](name string, value *T) (*anypb.Any, error) {
	text, err := json.Marshal(value)
	return &anypb.Any{TypeUrl: "types.containerd.io/opencontainers/runtime-spec/1/" + name, Value: text}, err
}

// Create makes the container from the spec in its bundle, on a writable layer whose parents begin with the nearest.
func (c *Client) Create(ctx context.Context, scratch string, parents []string, pipes *Pipes) error {
	given, err := c.container.options()
	if err != nil {
		return err
	}
	parentList, err := json.Marshal(parents)
	if err != nil {
		return err
	}
	_, err = c.tasks.Create(ctx, &task.CreateTaskRequest{
		ID: c.id, Bundle: c.container.Bundle, Options: given,
		Rootfs:   []*types.Mount{{Type: "windows-layer", Source: scratch, Options: []string{"rw", "parentLayerPaths=" + string(parentList)}}},
		Terminal: pipes.terminal, Stdin: pipes.in.path, Stdout: pipes.out.path, Stderr: pipes.err.path,
	})
	return plain(err)
}

// CreateExec adds a process to a running container.
func (c *Client) CreateExec(ctx context.Context, id ProcessID, process *specs.Process, pipes *Pipes) error {
	spec, err := encodeSpec("Process", process)
	if err != nil {
		return err
	}
	_, err = c.tasks.Exec(ctx, &task.ExecProcessRequest{
		ID: c.id, ExecID: string(id), Spec: spec, Terminal: pipes.terminal, Stdin: pipes.in.path, Stdout: pipes.out.path, Stderr: pipes.err.path,
	})
	return translate(err)
}

// Start runs a process that has been created.
func (c *Client) Start(ctx context.Context, id ProcessID) error {
	_, err := c.tasks.Start(ctx, &task.StartRequest{ID: c.id, ExecID: string(id)})
	return plain(err)
}

// Wait returns a process's exit code. For Main it returns only once the container has been torn down.
func (c *Client) Wait(ctx context.Context, id ProcessID) (uint32, error) {
	answer, err := c.tasks.Wait(ctx, &task.WaitRequest{ID: c.id, ExecID: string(id)})
	return answer.GetExitStatus(), translate(err)
}

// Signal reaches one process or, with all, Main and every exec.
func (c *Client) Signal(ctx context.Context, id ProcessID, signal Signal, all bool) error {
	_, err := c.tasks.Kill(ctx, &task.KillRequest{ID: c.id, ExecID: string(id), Signal: uint32(signal), All: all})
	return translate(err)
}

// Kill ends a process, and waits for that. One that has gone is no error.
func (c *Client) Kill(ctx context.Context, id ProcessID) error {
	err := c.Signal(ctx, id, Kill, id == Main)
	if err == nil || errors.Is(err, runtime.ErrNotRunning) {
		_, err = c.Wait(ctx, id)
	}
	if errors.Is(err, runtime.ErrNotRunning) {
		return nil
	}
	return err
}

// Delete has the shim forget a process that has ended.
func (c *Client) Delete(ctx context.Context, id ProcessID) error {
	_, err := c.tasks.Delete(ctx, &task.DeleteRequest{ID: c.id, ExecID: string(id)})
	return translate(err)
}

// Shutdown ends the shim if it was started for this container. A shim ignores it from a pod's other containers.
func (c *Client) Shutdown(ctx context.Context) error {
	_, err := c.tasks.Shutdown(ctx, &task.ShutdownRequest{ID: c.id})
	return translate(err)
}

// Update changes the resources that are set, and leaves the others.
func (c *Client) Update(ctx context.Context, resources *specs.WindowsResources) error {
	encoded, err := encodeSpec("WindowsResources", resources)
	if err == nil {
		_, err = c.tasks.Update(ctx, &task.UpdateTaskRequest{ID: c.id, Resources: encoded})
	}
	return translate(err)
}

// Stats counts memory as Windows limits it: what is committed.
func (c *Client) Stats(ctx context.Context) (runtime.Stats, error) {
	answer, err := c.tasks.Stats(ctx, &task.StatsRequest{ID: c.id})
	if err != nil {
		return runtime.Stats{}, translate(err)
	}
	var measured stats.Statistics
	if err := answer.GetStats().UnmarshalTo(&measured); err != nil {
		return runtime.Stats{}, err
	}
	processes, err := c.tasks.Pids(ctx, &task.PidsRequest{ID: c.id})
	cpu := measured.GetWindows().GetProcessor()
	memory := measured.GetWindows().GetMemory()
	return runtime.Stats{
		CPUTime: time.Duration(cpu.GetTotalRuntimeNS()), CPUUserTime: time.Duration(cpu.GetRuntimeUserNS()), CPUSystemTime: time.Duration(cpu.GetRuntimeKernelNS()),
		MemoryBytes: memory.GetMemoryUsageCommitBytes(), MemoryPeakBytes: memory.GetMemoryUsageCommitPeakBytes(),
		WorkingSetBytes: memory.GetMemoryUsagePrivateWorkingSetBytes(), Processes: uint64(len(processes.GetProcesses())),
	}, translate(err)
}
