//go:build windows

// Package stdio gives a process pipes or a terminal, and joins those to a session.
//
// taskletd, the keeper and the helpers may all use it.
package stdio

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/process"
	"tasklet/runtime"
)

// Shape says which streams a process has. A terminal stands for all three.
type Shape struct {
	In, Out, Err, Terminal bool
	Size                   runtime.TerminalSize
}

// ShapeOf is that of a session.
func ShapeOf(streams runtime.Streams) Shape {
	return Shape{In: streams.In != nil, Out: streams.Out != nil, Err: streams.Err != nil, Terminal: streams.Terminal, Size: streams.Size}
}

// ShapeOfConsole is that of a unit's main process.
func ShapeOfConsole(console runtime.Console) Shape {
	return Shape{In: console.Stdin, Out: true, Err: true, Terminal: console.Terminal}
}

// Usable makes of any size, or none, one that a console can have.
func Usable(size runtime.TerminalSize) runtime.TerminalSize {
	return runtime.TerminalSize{Width: min(cmp.Or(size.Width, 80), math.MaxInt16), Height: min(cmp.Or(size.Height, 24), math.MaxInt16)}
}

// Child is a process that has started.
type Child struct {
	process.Handle
	PID int
	Ends
}

// Start fills in the streams of place. A command that cannot be run is runtime.ErrRefused.
func Start(command process.Command, place process.Place, shape Shape) (child Child, err error) {
	var theirs []*os.File
	if shape.Terminal {
		place.Terminal, err = child.openTerminal(shape.Size)
	} else {
		theirs, err = child.openPipes(shape)
	}
	for i, file := range theirs {
		defer file.Close()
		place.Streams[i] = windows.Handle(file.Fd())
	}
	if err == nil {
		if child.Handle, child.PID, err = command.Start(place); err != nil {
			err = runtime.Refuse("%w", err)
		}
	}
	if err != nil {
		child.Ends.Close()
		child.hangUp()
	}
	return child, err
}

func (e *Ends) openPipes(shape Shape) (theirs []*os.File, err error) {
	for stream, wanted := range []bool{shape.In, shape.Out, shape.Err} {
		var their *os.File
		switch {
		case !wanted:
			their, err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
		case stream == 0:
			their, e.In, err = os.Pipe()
		case stream == 1:
			e.Out, their, err = os.Pipe()
		default:
			e.Err, their, err = os.Pipe()
		}
		theirs = append(theirs, their)
		if err != nil {
			break
		}
	}
	return theirs, err
}

var createTerminal = windows.NewLazySystemDLL("kernel32.dll").NewProc("CreatePseudoConsole")

func (e *Ends) openTerminal(size runtime.TerminalSize) (terminal windows.Handle, err error) {
	if createTerminal.Find() != nil {
		return 0, runtime.Refuse("a terminal needs Windows Server 2019 or later; run the task without a terminal")
	}
	input, typed, err1 := os.Pipe()
	shown, output, err2 := os.Pipe()
	defer input.Close()
	defer output.Close()
	e.In = typed
	e.Out = shown
	if err = errors.Join(err1, err2); err == nil {
		err = windows.CreatePseudoConsole(coord(size), windows.Handle(input.Fd()), windows.Handle(output.Fd()), 0, &terminal)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot make a terminal: %w", err)
	}
	process.AllowInterrupts()
	var mu sync.Mutex
	closed := false
	e.Resize = func(size runtime.TerminalSize) {
		mu.Lock()
		defer mu.Unlock()
		if !closed {
			_ = windows.ResizePseudoConsole(terminal, coord(size))
		}
	}
	e.closeTerminal = func() {
		mu.Lock()
		defer mu.Unlock()
		closed = true
		windows.ClosePseudoConsole(terminal)
	}
	return terminal, nil
}

func coord(size runtime.TerminalSize) windows.Coord {
	size = Usable(size)
	return windows.Coord{X: int16(size.Width), Y: int16(size.Height)}
}
