//go:build windows

package process

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/account"
)

// Command is what to run.
type Command struct {
	// Program is a full path, and Line the whole command line.
	Program string          `json:"program"`
	Line    string          `json:"line"`
	Env     []string        `json:"env"`
	Dir     string          `json:"dir"`
	Account account.Account `json:"account,omitempty"`
}

// Place is where a process runs, and all that it inherits.
type Place struct {
	// Jobs have it from its first instruction. Each is nested in the one before.
	Jobs []windows.Handle
	// Breakaway leaves the caller's own job, where that allows it.
	Breakaway bool
	// Terminal is a pseudoconsole. Without one it has Streams, and a hidden console of its own.
	Terminal windows.Handle
	Streams  [3]windows.Handle
	// Detached does without that hidden console.
	Detached bool
	// Kept are inherited with no right to use them.
	Kept []windows.Handle
}

// Start returns the process and its PID.
func (c Command) Start(place Place) (Handle, int, error) {
	// Null handles give a terminal's process the terminal's. Without the flag it would take ours.
	startup := windows.StartupInfoEx{StartupInfo: windows.StartupInfo{Cb: uint32(unsafe.Sizeof(windows.StartupInfoEx{})), Flags: windows.STARTF_USESTDHANDLES}}
	// Not a new process group, in which Ctrl-C would be off.
	flags := uint32(windows.CREATE_UNICODE_ENVIRONMENT | windows.EXTENDED_STARTUPINFO_PRESENT)
	var streams, inherited []windows.Handle
	if place.Terminal == 0 {
		streams = place.Streams[:]
	}
	for i, original := range append(streams, place.Kept...) {
		options := uint32(0)
		self := windows.CurrentProcess()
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
	if place.Terminal == 0 {
		startup.StdInput = inherited[0]
		startup.StdOutput = inherited[1]
		startup.StdErr = inherited[2]
	}
	if place.Detached {
		flags |= windows.DETACHED_PROCESS
	} else if place.Terminal == 0 {
		flags |= windows.CREATE_NO_WINDOW
	}
	attributes, err := place.attributes(inherited)
	if err != nil {
		return 0, 0, err
	}
	defer attributes.Delete()
	startup.ProcThreadAttributeList = attributes.List()
	if place.Breakaway {
		if process, pid, err := c.create(&startup, flags|windows.CREATE_BREAKAWAY_FROM_JOB, len(inherited) > 0); !errors.Is(err, windows.ERROR_ACCESS_DENIED) {
			return process, pid, err
		}
	}
	return c.create(&startup, flags, len(inherited) > 0)
}

func (p Place) attributes(inherited []windows.Handle) (*windows.ProcThreadAttributeListContainer, error) {
	const jobList = 0x2000D // PROC_THREAD_ATTRIBUTE_JOB_LIST
	const handleBytes = unsafe.Sizeof(windows.Handle(0))
	list, err := windows.NewProcThreadAttributeList(3)
	if err != nil {
		return nil, err
	}
	err = list.Update(jobList, unsafe.Pointer(&p.Jobs[0]), uintptr(len(p.Jobs))*handleBytes)
	if err == nil && len(inherited) > 0 {
		err = list.Update(windows.PROC_THREAD_ATTRIBUTE_HANDLE_LIST, unsafe.Pointer(&inherited[0]), uintptr(len(inherited))*handleBytes)
	}
	if err == nil && p.Terminal != 0 { // which is passed itself, and not by its address
		err = list.Update(windows.PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE, unsafe.Add(nil, p.Terminal), handleBytes)
	}
	if err != nil {
		list.Delete()
		return nil, err
	}
	return list, nil
}

func (c Command) create(startup *windows.StartupInfoEx, flags uint32, inherit bool) (Handle, int, error) {
	program, err1 := windows.UTF16PtrFromString(c.Program)
	line, err2 := windows.UTF16PtrFromString(c.Line)
	dir, err3 := windows.UTF16PtrFromString(c.Dir)
	if err := errors.Join(err1, err2, err3); err != nil {
		return 0, 0, err
	}
	env := utf16.Encode([]rune(strings.Join(c.Env, "\x00") + "\x00\x00"))
	var started windows.ProcessInformation
	var err error
	if c.Account == account.Daemon {
		err = windows.CreateProcess(program, line, nil, nil, inherit, flags, &env[0], dir, &startup.StartupInfo, &started)
	} else if token, tokenErr := c.Account.Token(); tokenErr != nil {
		return 0, 0, tokenErr
	} else {
		defer token.Close()
		// An empty name gives the process a desktop of its own logon. It could not open ours, and would die at its start.
		startup.Desktop = new(uint16)
		err = windows.CreateProcessAsUser(token, program, line, nil, nil, inherit, flags, &env[0], dir, &startup.StartupInfo, &started)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("cannot run %s: %w", c.Program, err)
	}
	_ = windows.Close(started.Thread)
	return Handle(started.Process), int(started.ProcessId), nil
}
