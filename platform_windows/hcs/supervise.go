//go:build windows

package hcs

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/Microsoft/hcsshim"

	"tasklet/platform_windows/object"
	"tasklet/platform_windows/section"
	"tasklet/platform_windows/watcher"
	"tasklet/runtime"
	"tasklet/runtime/logs"
	"tasklet/runtime/record"
)

// SupervisorRole is the first argument that makes the keeper's program call Supervise.
const SupervisorRole = "supervise"

// Orders are a supervisor's input.
type Orders struct {
	Instance object.Instance        `json:"instance"`
	Unit     runtime.ID             `json:"unit"`
	System   string                 `json:"system"`
	Process  *hcsshim.ProcessConfig `json:"process"`
	// The output goes to Console's log or, without one, to the two files.
	Console          *runtime.Console `json:"console,omitempty"`
	Stdout           string           `json:"stdout,omitempty"`
	Stderr           string           `json:"stderr,omitempty"`
	MemoryLimitBytes uint64           `json:"memoryLimitBytes,omitempty"`
}

// Supervise runs a container's main process, copies its output and records its
// outcome. HCS gives those only to the process that holds its handles, and no
// process in a container can hold a record. So a supervisor runs beside each, as
// a task does: in a job, and needing neither daemon nor keeper.
func Supervise(service Service) error {
	var orders Orders
	if err := json.NewDecoder(os.Stdin).Decode(&orders); err != nil {
		return err
	}
	system, p, copied, err := orders.start(service)
	if err != nil {
		_, _ = io.WriteString(os.Stdout, err.Error())
		return err
	}
	_, _ = io.WriteString(os.Stdout, watcher.Started)
	_ = os.Stdout.Close()

	var outcome runtime.Outcome
	for running := true; running; {
		running = hcsshim.IsTimeout(p.WaitTimeout(time.Second))
		if outcome.OOM == nil {
			if outcome.OOM = orders.oom(system); outcome.OOM != nil {
				_ = system.Terminate()
			}
		}
	}
	outcome.FinishedAt = time.Now()
	if code, err := p.ExitCode(); err == nil {
		outcome.Exit = &runtime.Exit{Code: uint32(code)}
	}
	_ = system.Terminate() // what the process left behind, and the container's services
	copied()
	book := record.Book{Store: section.NewStore(orders.Instance)}
	// The keeper is about to confirm the start, which must not come after the end.
	for began := time.Now(); time.Since(began) < drainPatience; time.Sleep(10 * time.Millisecond) {
		if process, err := book.Process(orders.Unit); err != nil || !process.StartedAt.IsZero() {
			outcome.FinishedAt = time.Now()
			break
		}
	}
	return book.SetOutcome(orders.Unit, outcome)
}

// oom takes a peak within a MiB of the limit for a hit, since HCS has no message for one.
func (o Orders) oom(system hcsshim.Container) *runtime.OOM {
	if o.MemoryLimitBytes == 0 {
		return nil
	}
	stats, err := system.Statistics()
	if peak := stats.Memory.UsageCommitPeakBytes; err == nil && peak+1<<20 > o.MemoryLimitBytes {
		return &runtime.OOM{LimitBytes: o.MemoryLimitBytes, PeakBytes: peak, OwnLimit: true}
	}
	return nil
}

func (o Orders) start(service Service) (system hcsshim.Container, p hcsshim.Process, finish func(), err error) {
	stdout, stderr, flush, err := o.outputs()
	if err != nil {
		return nil, nil, nil, err
	}
	if system, err = service.Open(o.System); err != nil {
		return nil, nil, nil, err
	}
	if p, err = system.CreateProcess(o.Process); err != nil {
		return nil, nil, nil, err
	}
	copied, err := copyOutput(p, stdout, stderr)
	return system, p, func() { copied(); flush() }, err
}

func (o Orders) outputs() (stdout, stderr io.Writer, flush func(), err error) {
	if o.Console == nil {
		stdout, err1 := watcher.OpenOutput(o.Stdout)
		stderr, err2 := watcher.OpenOutput(o.Stderr)
		return stdout, stderr, func() {}, errors.Join(err1, err2)
	}
	log := &sharedLog{file: logs.NewCRIFile(o.Console.Log)}
	defer log.file.Close()
	out, errOut := &lineWriter{log: log, stream: runtime.Stdout}, &lineWriter{log: log, stream: runtime.Stderr}
	return out, errOut, func() { out.emit(len(out.pending)); errOut.emit(len(errOut.pending)) }, log.file.Reopen()
}

// sharedLog is open only during a write, so the kubelet can rename it at any other time.
type sharedLog struct {
	mu   sync.Mutex
	file *logs.CRIFile
}

// lineWriter holds an unfinished line back.
type lineWriter struct {
	log     *sharedLog
	stream  string
	pending []byte
}

func (w *lineWriter) Write(output []byte) (int, error) {
	w.pending = append(w.pending, output...)
	if whole := bytes.LastIndexByte(w.pending, '\n') + 1; len(w.pending)-whole < logs.MaxLineBytes {
		w.emit(whole)
	} else {
		w.emit(len(w.pending))
	}
	return len(output), nil
}

func (w *lineWriter) emit(count int) {
	if count == 0 {
		return
	}
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	w.log.file.Write(nil, time.Now(), w.stream, w.pending[:count])
	w.log.file.Close()
	w.pending = append(w.pending[:0], w.pending[count:]...)
}
