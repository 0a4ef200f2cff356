package main

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/filecopy"
)

// standardStream is the path that means an archive on standard input or output.
const standardStream = "-"

func (a *app) cpCommand() *cobra.Command {
	var followLink bool
	command := &cobra.Command{
		Use:   "cp [-L] SOURCE DESTINATION",
		Short: "Copy files to or from a task",
		Long: "Copy a file or a directory to or from a task, as docker cp does. One side is ID:PATH.\n" +
			"With an image, PATH is in the container. Without one, it is in the task's sandbox.\n" +
			"DIR/. copies a directory's files without the directory, and - is a tar archive on standard input or output.",
		Example: "  taskctl cp nginx.conf web:/etc/nginx/\n  taskctl cp job:results ./results",
		Args:    argCount(2, 2),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveDefault
		},
		RunE: func(command *cobra.Command, args []string) error {
			source := parseCopyArg(args[0])
			destination := parseCopyArg(args[1])
			switch {
			case source.path == "" || destination.path == "":
				return errors.New("a path is empty; write ID:. for a task's top directory")
			case source.task != "" && destination.task != "":
				return errors.New("one side must be local; for a file whose name has a colon, write ./NAME")
			case source.task != "":
				return a.copyFrom(command.Context(), source, destination.path, followLink)
			case destination.task != "":
				return a.copyTo(command.Context(), source.path, destination, followLink)
			default:
				return errors.New("one side must be in a task; write it as ID:PATH")
			}
		},
	}
	command.Flags().BoolVarP(&followLink, "follow-link", "L", false, "if SOURCE is a link, copy what it points to")
	return command
}

// copyArg is one side of a copy. Its task is empty if it is local.
type copyArg struct{ task, path string }

// parseCopyArg splits at the first colon, as docker does. An ID can have colons
// too but no slash, so a colon just before the first slash comes first.
func parseCopyArg(arg string) copyArg {
	if filepath.IsAbs(arg) || filepath.VolumeName(arg) != "" {
		return copyArg{path: arg}
	}
	head, _, hasSlash := strings.Cut(arg, "/")
	colon := strings.Index(head, ":")
	if hasSlash && strings.HasSuffix(head, ":") {
		colon = len(head) - 1
	}
	if colon <= 0 {
		return copyArg{path: arg}
	}
	return copyArg{task: arg[:colon], path: arg[colon+1:]}
}

func (a *app) copyFrom(ctx context.Context, source copyArg, destination string, followLink bool) error {
	if destination == standardStream && term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("an archive is not written to a terminal; redirect the output")
	}
	task, err := a.target(ctx, source.task)
	if err != nil {
		return err
	}
	download := func(archive io.Writer) error {
		return a.client.CopyFrom(ctx, &pb.CopyFromTaskRequest{Task: client.Ref(task), Path: source.path, FollowLink: followLink}, archive)
	}
	if destination == standardStream {
		return download(os.Stdout)
	}
	return throughPipe(download, func(archive io.Reader) error {
		return filecopy.Unpack(archive, filecopy.Destination{Tree: filecopy.Local{}, Path: destination, Name: filecopy.Name(source.path)})
	})
}

func (a *app) copyTo(ctx context.Context, source string, destination copyArg, followLink bool) error {
	task, err := a.target(ctx, destination.task)
	if err != nil {
		return err
	}
	start := &pb.CopyToStart{Task: client.Ref(task), Path: destination.path}
	upload := func(archive io.Reader) error { return a.client.CopyTo(ctx, start, archive) }
	if source == standardStream {
		archive, err := uncompressed(os.Stdin)
		if err != nil {
			return err
		}
		return upload(archive)
	}
	start.Name = strings.ToValidUTF8(filecopy.Name(source), "_")
	return throughPipe(func(archive io.Writer) error {
		return filecopy.Pack(archive, filecopy.Source{Tree: filecopy.Local{}, Path: source, FollowLink: followLink, Open: (*os.Root).OpenFile})
	}, upload)
}

func uncompressed(archive io.Reader) (io.Reader, error) {
	const gzipMagic = "\x1f\x8b"
	buffered := bufio.NewReader(archive)
	if begins, _ := buffered.Peek(len(gzipMagic)); string(begins) == gzipMagic {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

// throughPipe gives read what write writes, and returns the error of whichever failed first.
func throughPipe(write func(io.Writer) error, read func(io.Reader) error) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	written := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(writer, 64<<10)
		err := write(buffered)
		if err == nil {
			err = buffered.Flush()
		}
		written <- err
		writer.CloseWithError(err)
	}()
	readErr := read(reader)
	select {
	case err := <-written:
		if err != nil {
			return err
		}
	default:
	}
	return readErr
}
