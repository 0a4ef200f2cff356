//go:build windows

package containers

import (
	"context"

	"github.com/opencontainers/runtime-spec/specs-go"

	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/kernel/stdio"
	"tasklet/platform_windows/protocol/consoleapi"
	"tasklet/platform_windows/protocol/shimapi"
	"tasklet/runtime"
)

// Exec runs a process like the container's main one.
// The shim can kill only that process, and not what it has started.
func (m Manager) Exec(ctx context.Context, id runtime.ID, supervisor consoleapi.Address, launch runtime.Launch, streams runtime.Streams) (int, error) {
	shim, s, err := m.dial(ctx, id)
	if err != nil {
		return 0, err
	}
	defer shim.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The supervisor kills and deletes the process when this session ends, even by our death.
	execID := shimapi.ProcessID(runtime.NewID())
	env, err := supervisor.BeginExec(ctx, string(execID))
	if err != nil {
		return 0, err
	}
	pipes, err := shimapi.NewPipes(m.Instance, stdio.ShapeOf(streams))
	if err != nil {
		return 0, err
	}
	defer pipes.Close()
	if err := shim.CreateExec(ctx, execID, execProcess(s.Process, env, launch, streams), pipes); err != nil {
		return 0, err
	}
	ends, err := shim.Accept(ctx, execID, pipes)
	if err != nil {
		return 0, err
	}
	if err := shim.Start(ctx, execID); err != nil {
		ends.Close()
		return 0, runtime.Refuse("%w", err)
	}
	defer ends.Join(streams)(ctx)
	code, err := shim.Wait(ctx, execID)
	return int(code), err
}

func execProcess(main *specs.Process, env []string, launch runtime.Launch, streams runtime.Streams) *specs.Process {
	p := &specs.Process{User: main.User, Cwd: main.Cwd, Env: process.Environment{}.With(env...).With(launch.Env...).Entries(), Terminal: streams.Terminal}
	if launch.Shell != "" {
		p.CommandLine = process.ShellLine(launch.Shell)
	} else {
		p.Args = launch.Argv
	}
	if streams.Terminal {
		size := stdio.Usable(streams.Size)
		p.ConsoleSize = &specs.Box{Width: uint(size.Width), Height: uint(size.Height)}
	}
	return p
}
