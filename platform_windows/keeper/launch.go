//go:build windows

package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/files"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/process"
	"tasklet/platform_windows/protocol/launchapi"
	"tasklet/runtime"
	keepercore "tasklet/runtime/keeper"
	"tasklet/runtime/record"
	"tasklet/runtime/wait"
)

// launcher implements keepercore.Launcher. Windows starts a process inside its job, so it needs no process of its own.
type launcher struct {
	host *host
	// The end of wanted kills a supervisor that is awaited.
	wanted  context.Context
	discard context.CancelFunc
}

func (*launcher) Ready() (int, error) { return 0, errors.ErrUnsupported }

func (l *launcher) Discard() { l.discard() }

// Run is the keeper's part of a launch. It claims the launch, makes the job, and starts the
// process inside that. The job reports to our port before the process exists, so that no
// message about it can be missed.
func (l *launcher) Run(id runtime.ID, encoded json.RawMessage, claim func(record.Process) error) (record.Process, error) {
	h := l.host
	var plan launchapi.Plan
	identity := record.Process{Workload: h.instance.Name(object.Job, id)}
	if err := json.Unmarshal(encoded, &plan); err != nil {
		return identity, err
	}
	identity.Container = plan.Container
	identity.Console = plan.Console
	identity.Account = string(plan.Account)
	identity.MaxTime = plan.MaxTime
	if err := claim(identity); err != nil {
		return identity, err
	}
	j, err := job.Create(identity.Workload)
	if err != nil {
		return identity, err
	}
	u := h.add(id, j)
	main, pid, err := l.start(id, j, plan)
	u.main = main
	if err != nil {
		h.drop(u)
		return identity, err
	}
	identity.PID = pid
	identity.Birth = main.Birth()
	return identity, nil
}

func (l *launcher) start(id runtime.ID, j job.Job, plan launchapi.Plan) (process.Handle, int, error) {
	if err := j.SetLimits(plan.Limits); err != nil {
		return 0, 0, err
	}
	if plan.Console != nil {
		return startSupervised(l.wanted, launchapi.SupervisorConfig{Instance: l.host.instance, Unit: id, Command: plan.Command, Console: plan.Console.Console})
	}
	section, err := object.OpenSection(l.host.instance.Name(object.Record, id))
	if err != nil {
		return 0, 0, err
	}
	defer windows.Close(section)
	run := func(streams ...*os.File) (process.Handle, int, error) {
		place := j.Home(section)
		for i, file := range streams {
			defer file.Close()
			place.Streams[i] = windows.Handle(file.Fd())
		}
		return plan.Start(place)
	}
	if plan.Supervised != nil {
		if err := j.AllowBreakaway(); err != nil {
			return 0, 0, err
		}
		return l.supervise(j, plan.Supervised, run)
	}
	stdin, err1 := os.Open(os.DevNull)
	stdout, err2 := files.OpenTaskOutput(plan.Stdout)
	stderr, err3 := files.OpenTaskOutput(plan.Stderr)
	if err := errors.Join(err1, err2, err3); err != nil {
		_ = stdin.Close()
		_ = stdout.Close()
		_ = stderr.Close()
		return 0, 0, err
	}
	return run(stdin, stdout, stderr)
}

func (l *launcher) supervise(j job.Job, plan []byte, run func(...*os.File) (process.Handle, int, error)) (process.Handle, int, error) {
	stdin, input, err1 := os.Pipe()
	answers, stdout, err2 := os.Pipe()
	stderr, err3 := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	defer answers.Close()
	defer input.Close()
	main, pid, err := run(stdin, stdout, stderr)
	if err := errors.Join(err1, err2, err3, err); err != nil {
		return main, 0, err
	}
	defer wait.Interrupt(l.wanted, func() { _ = j.Terminate() })()
	_, _ = input.Write(plan)
	if answer, _ := io.ReadAll(answers); len(answer) == 0 {
		return main, 0, keepercore.MayHaveRun(errors.New("its supervisor died"))
	} else if string(answer) != launchapi.Started {
		return main, 0, fmt.Errorf("cannot start the container's process: %s", answer)
	}
	return main, pid, nil
}
