//go:build windows

// Package process starts and identifies processes, without trusting a bare PID.
package process

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Handle stands for one process for good. While any is open, the PID is not
// reused and the exit code can be read.
type Handle windows.Handle

// ErrGone means that a process has ended, and nobody has a handle to it.
var ErrGone = errors.New("the process is gone")

// Open gives ErrGone unless the process with that PID has that birth.
func Open(pid int, birth uint64) (Handle, error) {
	opened, err := windows.OpenProcess(windows.SYNCHRONIZE|windows.PROCESS_QUERY_LIMITED_INFORMATION|windows.PROCESS_TERMINATE, false, uint32(pid))
	// Access is denied only if the PID has passed to a protected process.
	if errors.Is(err, windows.ERROR_INVALID_PARAMETER) || errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return 0, ErrGone
	} else if err != nil {
		return 0, err
	}
	if h := Handle(opened); h.Birth() != birth {
		h.Close()
		return 0, ErrGone
	}
	return Handle(opened), nil
}

// Birth is the creation time, in Windows's own unit.
func (h Handle) Birth() uint64 {
	var created, exited, kernel, user windows.Filetime
	_ = windows.GetProcessTimes(windows.Handle(h), &created, &exited, &kernel, &user)
	return uint64(created.HighDateTime)<<32 | uint64(created.LowDateTime)
}

// Exited waits for at most that long. An exit code cannot tell: 259 is both one and "still active".
func (h Handle) Exited(within time.Duration) bool {
	event, _ := windows.WaitForSingleObject(windows.Handle(h), uint32(within.Milliseconds()))
	return event == windows.WAIT_OBJECT_0
}

// ExitCode is for a process that has Exited.
func (h Handle) ExitCode() (code uint32, err error) {
	err = windows.GetExitCodeProcess(windows.Handle(h), &code)
	return code, err
}

// Terminate does nothing to a process that has exited.
func (h Handle) Terminate(code uint32) { _ = windows.TerminateProcess(windows.Handle(h), code) }

// Close accepts 0 too.
func (h Handle) Close() {
	if h != 0 {
		_ = windows.Close(windows.Handle(h))
	}
}

// Command is what to run.
type Command struct {
	// Program is a full path, and Line the whole command line.
	Program string   `json:"program"`
	Line    string   `json:"line"`
	Env     []string `json:"env"`
	Dir     string   `json:"dir"`
}

// Start runs a command inside a job from its first instruction, on a hidden
// console of its own. It inherits its three streams and, with no right to use
// them, handles to kept; and nothing else.
func (c Command) Start(job windows.Handle, streams [3]windows.Handle, kept ...windows.Handle) (Handle, int, error) {
	var inherited []windows.Handle
	for i, original := range append(streams[:], kept...) {
		options, self := uint32(0), windows.CurrentProcess()
		if i < len(streams) {
			options = windows.DUPLICATE_SAME_ACCESS
		}
		var copied windows.Handle
		if err := windows.DuplicateHandle(self, original, self, &copied, 0, true, options); err != nil {
			return 0, 0, err
		}
		defer windows.Close(copied)
		inherited = append(inherited, copied)
	}
	const jobList = 0x2000D // PROC_THREAD_ATTRIBUTE_JOB_LIST
	attributes, err := windows.NewProcThreadAttributeList(2)
	if err != nil {
		return 0, 0, err
	}
	defer attributes.Delete()
	if err := errors.Join(
		attributes.Update(jobList, unsafe.Pointer(&job), unsafe.Sizeof(job)),
		attributes.Update(windows.PROC_THREAD_ATTRIBUTE_HANDLE_LIST, unsafe.Pointer(&inherited[0]), uintptr(len(inherited))*unsafe.Sizeof(job)),
	); err != nil {
		return 0, 0, err
	}
	startup := windows.StartupInfoEx{ProcThreadAttributeList: attributes.List(), StartupInfo: windows.StartupInfo{
		Cb: uint32(unsafe.Sizeof(windows.StartupInfoEx{})), Flags: windows.STARTF_USESTDHANDLES,
		StdInput: inherited[0], StdOutput: inherited[1], StdErr: inherited[2],
	}}
	program, err1 := windows.UTF16PtrFromString(c.Program)
	line, err2 := windows.UTF16PtrFromString(c.Line)
	dir, err3 := windows.UTF16PtrFromString(c.Dir)
	if err := errors.Join(err1, err2, err3); err != nil {
		return 0, 0, err
	}
	env := utf16.Encode([]rune(strings.Join(c.Env, "\x00") + "\x00\x00"))
	// Not a new process group, in which Ctrl-C would be off.
	const flags = windows.CREATE_NO_WINDOW | windows.CREATE_UNICODE_ENVIRONMENT | windows.EXTENDED_STARTUPINFO_PRESENT
	var started windows.ProcessInformation
	if err := windows.CreateProcess(program, line, nil, nil, true, flags, &env[0], dir, &startup.StartupInfo, &started); err != nil {
		return 0, 0, fmt.Errorf("cannot run %s: %w", c.Program, err)
	}
	_ = windows.Close(started.Thread)
	return Handle(started.Process), int(started.ProcessId), nil
}
