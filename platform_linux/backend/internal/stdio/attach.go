//go:build linux

// Package stdio joins a session's streams to a console.
//
// It runs in taskletd. It touches only pipes and terminals.
package stdio

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/kernel/tty"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
)

// Attach returns when the keeper has closed the output, or ctx ends. It calls
// inputEnded, and returns too if that gives false.
func Attach(ctx context.Context, keeper consoleapi.Client, id runtime.ID, config runtime.Console, streams runtime.Streams, inputEnded func() (stay bool)) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	var notice [2]int
	if err := unix.Pipe2(notice[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(notice[0])
	taps := consoleapi.Files{consoleapi.CutOff: notice[1]}
	var copiers errgroup.Group
	var cutOff atomic.Bool
	// Standard output is always tapped, since its end is the unit's.
	for stream, out := range map[consoleapi.Stream]io.Writer{consoleapi.Stdout: cmp.Or(streams.Out, io.Discard), consoleapi.Stderr: streams.Err} {
		if out == nil {
			continue
		}
		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
			taps.Close()
			return err
		}
		tap := os.NewFile(uintptr(pipe[0]), "tap")
		context.AfterFunc(ctx, func() { _ = tap.Close() })
		taps[stream] = pipe[1]
		copiers.Go(func() error {
			if _, err := io.Copy(out, tap); err != nil && ctx.Err() == nil {
				leave()
				return err
			}
			return nil
		})
	}
	files, err := keeper.Files(ctx, id, taps)
	taps.Close()
	if err != nil {
		return err
	}
	if streams.Attached != nil {
		streams.Attached()
	}
	inputStream := consoleapi.Stdin
	if config.Terminal {
		inputStream = consoleapi.Terminal
	}
	fd, hasInput := files[inputStream]
	// A copy that is only held would keep another client from ending the input.
	if hasInput = hasInput && (config.Terminal || streams.In != nil); hasInput {
		delete(files, inputStream)
	}
	files.Close()
	if hasInput {
		input := os.NewFile(uintptr(fd), "input")
		defer input.Close()
		if config.Terminal {
			go streams.FollowResizes(ctx.Done(), func(size runtime.TerminalSize) { tty.Resize(input, size) })
		}
		if streams.In != nil && config.Stdin {
			go func() {
				if _, err := io.Copy(input, streams.In); errors.Is(err, os.ErrClosed) && cutOff.Load() {
					return // the client's input has not ended
				}
				if !config.Terminal {
					_ = input.Close()
				}
				if !inputEnded() {
					leave()
				}
			}()
		}
	}
	err = copiers.Wait()
	cutOff.Store(ctx.Err() == nil)
	if count, _ := unix.Read(notice[0], make([]byte, 1)); count > 0 && ctx.Err() == nil {
		return errors.New("the output was cut off, because it was not read in time; the log has all of it")
	}
	return err
}
