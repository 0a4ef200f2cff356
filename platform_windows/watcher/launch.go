//go:build windows

package watcher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/console"
	"tasklet/platform_windows/job"
	"tasklet/platform_windows/object"
	"tasklet/platform_windows/process"
	"tasklet/runtime"
	"tasklet/runtime/keeper"
	"tasklet/runtime/record"
	"tasklet/runtime/wait"
)

// Plan is what the keeper is to start.
type Plan struct {
	process.Command
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Console takes the place of those files.
	Console *record.Console `json:"console,omitempty"`

	runtime.Limits

	Container *record.Container `json:"container,omitempty"`
	// Supervised, with a Container, is the input of a container's supervisor, which the
	// command is. It answers with Started or an error, and closes its output.
	Supervised json.RawMessage `json:"supervised,omitempty"`
}

// Started is a supervisor's answer when its container's process runs.
const Started = "started"

// launcher implements keeper.Launcher. Windows starts a process inside its job, so it needs no process of its own.
type launcher struct {
	host *host
	// The end of wanted kills a supervisor that is awaited.
	wanted  context.Context
	discard context.CancelFunc
}

func (*launcher) Ready() (int, error) { return 0, errors.ErrUnsupported }

func (l *launcher) Discard() { l.discard() }

func (l *launcher) Run(id runtime.ID, encoded json.RawMessage, claim func(record.Process) error) (record.Process, error) {
	h := l.host
	var plan Plan
	identity := record.Process{Workload: h.instance.Name(object.Job, id)}
	if err := json.Unmarshal(encoded, &plan); err != nil {
		return identity, err
	}
	identity.Container, identity.Console = plan.Container, plan.Console
	if err := claim(identity); err != nil {
		return identity, err
	}
	j, err := job.Create(identity.Workload)
	if err != nil {
		return identity, err
	}
	u := h.add(id, j)
	main, pid, err := l.start(id, j, plan)
	if u.main = main; err != nil {
		h.drop(u)
		return identity, err
	}
	identity.PID, identity.Birth = pid, main.Birth()
	return identity, nil
}

func (l *launcher) start(id runtime.ID, j job.Job, plan Plan) (process.Handle, int, error) {
	if err := j.SetLimits(plan.Limits); err != nil {
		return 0, 0, err
	}
	if plan.Console != nil {
		return console.Orders{Instance: l.host.instance, Unit: id, Command: plan.Command, Console: plan.Console.Console}.Launch(l.wanted)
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
		return l.supervise(j, plan.Supervised, run)
	}
	stdin, err1 := os.Open(os.DevNull)
	stdout, err2 := OpenOutput(plan.Stdout)
	stderr, err3 := OpenOutput(plan.Stderr)
	if err := errors.Join(err1, err2, err3); err != nil {
		_, _, _ = stdin.Close(), stdout.Close(), stderr.Close()
		return 0, 0, err
	}
	return run(stdin, stdout, stderr)
}

func (l *launcher) supervise(j job.Job, plan []byte, run func(...*os.File) (process.Handle, int, error)) (process.Handle, int, error) {
	stdin, orders, err1 := os.Pipe()
	answers, stdout, err2 := os.Pipe()
	stderr, err3 := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	defer answers.Close()
	defer orders.Close()
	main, pid, err := run(stdin, stdout, stderr)
	if err := errors.Join(err1, err2, err3, err); err != nil {
		return main, 0, err
	}
	defer wait.Interrupt(l.wanted, func() { _ = j.Terminate() })()
	_, _ = orders.Write(plan)
	if answer, _ := io.ReadAll(answers); len(answer) == 0 {
		return main, 0, keeper.MayHaveRun(errors.New("its supervisor died"))
	} else if string(answer) != Started {
		return main, 0, fmt.Errorf("cannot start the container's process: %s", answer)
	}
	return main, pid, nil
}

// OpenOutput appends to a file, which others may read, rename or delete meanwhile.
func OpenOutput(path string) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	const access = windows.FILE_APPEND_DATA | windows.FILE_READ_ATTRIBUTES | windows.SYNCHRONIZE
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(name, access, share, nil, windows.OPEN_ALWAYS, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}
