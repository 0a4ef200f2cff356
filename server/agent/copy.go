package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/filecopy"
	"tasklet/runtime/logs"
	"tasklet/server/model"
)

// copyTarget is where in a task a copy reads or writes.
type copyTarget struct {
	view *pb.Task
	// unit is empty if the task has ended.
	unit runtime.ID
	runtime.FilePlace
	// path is within the place, and seenAt is the place's own path for the task.
	path, seenAt string
	readOnly     bool
}

// CopyFrom writes a tar archive of a task's file or folder.
func (s *Sessions) CopyFrom(ctx context.Context, req *pb.CopyFromTaskRequest, archive io.Writer) error {
	target, err := s.findCopyTarget(ctx, req.GetTask(), req.GetPath())
	if err != nil {
		return err
	}
	source := filecopy.Source{Path: target.path, FollowLink: req.GetFollowLink(), Open: s.config.Disk.OpenRegular}
	if target.Sandbox == "" {
		source.Virtual = []string{"proc", "sys"}
	} else if target.Volume == "" && logs.ShowsOutput(target.Sandbox, filepath.Clean(target.path)) {
		target.Volume, _ = logs.Locate(target.Sandbox) // The sandbox may have only a link to it.
	}
	return s.useFiles(ctx, "from", target, func(root *os.Root) error {
		source.Tree = filecopy.Confined{Root: root, SeenAt: target.seenAt}
		return filecopy.Pack(archive, source)
	})
}

// CopyTo unpacks a tar archive in a running task.
func (s *Sessions) CopyTo(ctx context.Context, start *pb.CopyToStart, archive io.Reader) error {
	// No limit would hold for what is added to the sandbox of a task that has ended.
	if _, err := s.table.findLive(start.GetTask()); err != nil {
		return err
	}
	target, err := s.findCopyTarget(ctx, start.GetTask(), start.GetPath())
	if err != nil {
		return err
	} else if target.readOnly {
		return status.Errorf(codes.FailedPrecondition, "%q is in a volume that the task has read-only", start.GetPath())
	}
	return s.useFiles(ctx, "to", target, func(root *os.Root) error {
		return filecopy.Unpack(archive, filecopy.Destination{Tree: filecopy.Confined{Root: root, SeenAt: target.seenAt}, Path: target.path, Name: start.GetName()})
	})
}

// findCopyTarget waits for a task that is being launched.
func (s *Sessions) findCopyTarget(ctx context.Context, ref *pb.TaskRef, path string) (target copyTarget, err error) {
	if path == "" {
		return target, status.Error(codes.InvalidArgument, "the path in the task is empty; give . for its top directory")
	}
	t, view, err := s.table.find(ref)
	if err != nil {
		return target, err
	}
	if t != nil && view.GetFinishTime() == nil {
		if err := s.await(ctx, t.started); err != nil {
			return target, err
		}
		view = s.table.view(t)
	}
	running := t != nil && view.GetFinishTime() == nil
	if running && t.Unreadable() {
		return target, status.Errorf(codes.FailedPrecondition, "the record of the task %q is damaged, so its user is not known", t.Spec.GetId())
	}
	target = copyTarget{view: view, path: path}
	if running {
		target.unit = t.Unit
	}
	target.Unprivileged = view.GetSpec().GetUnprivileged()
	hasImage := view.GetSpec().GetContainer() != nil || view.GetFrameworkId() == model.CRIFramework
	_, hasAccess := s.rt.(runtime.FileAccess)

	var within bool
	switch sandboxPath := s.rt.Info().SandboxPath; {
	case hasImage && running && hasAccess:
		return target, nil
	case view.GetSandbox() == "":
		return target, status.Errorf(codes.FailedPrecondition, "the task %q has no sandbox, and no files that can be reached", view.GetSpec().GetId())
	case hasImage:
		if filepath.IsLocal(path) { // A running container's would begin at its root, which has gone.
			path = sandboxPath + string(filepath.Separator) + path
		}
		if target.path, within = beneath(sandboxPath, path); !within {
			return target, status.Errorf(codes.FailedPrecondition, "only the sandbox of the task %q can be reached now; give a path in %s, and have a job write its results there or to a volume", view.GetSpec().GetId(), sandboxPath)
		}
	case filepath.IsAbs(path):
		target.path, within = beneath(view.GetSandbox(), path)
	default:
		within = filepath.IsLocal(path)
	}
	if !within {
		return target, status.Errorf(codes.InvalidArgument, "%q is outside the sandbox, which is all that a task without an image has of its own; give a path relative to that", path)
	}
	target.Sandbox = view.GetSandbox()
	target.seenAt = target.Sandbox
	if hasImage {
		target.seenAt = s.rt.Info().SandboxPath
	}
	if running {
		target.enterVolume(s.node.launchOf(t))
	}
	return target, nil
}

// enterVolume is for a path in one of the task's volumes, which its sandbox may have only a link to.
func (c *copyTarget) enterVolume(launch runtime.Launch) {
	launch.Sandbox = ""
	for _, mount := range launch.SandboxMounts("") {
		if rest, within := beneath(mount.Target, c.path); within {
			c.Volume = mount.Source
			c.path = rest
			c.seenAt = filepath.Join(c.seenAt, mount.Target)
			c.readOnly = mount.ReadOnly
			return
		}
	}
}

// beneath returns what follows dir in path. A separator or a dot at the end is kept, since it means a folder.
func beneath(dir, path string) (rest string, within bool) {
	rest, err := filepath.Rel(dir, path)
	if err != nil || !filepath.IsLocal(rest) {
		return "", false
	}
	if filecopy.MeansFolder(path) {
		rest += string(filepath.Separator)
	}
	if filecopy.Name(path) == filecopy.Contents {
		rest += filecopy.Contents
	}
	return rest, true
}

func (s *Sessions) useFiles(ctx context.Context, direction string, target copyTarget, use func(*os.Root) error) error {
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	if _, err := os.Lstat(target.Sandbox); target.Sandbox != "" && errors.Is(err, fs.ErrNotExist) {
		return status.Errorf(codes.NotFound, "the sandbox of the task %q has been removed %s", target.view.GetSpec().GetId(), s.whyRemoved(target.view))
	}
	if access, has := s.rt.(runtime.FileAccess); has {
		err = access.UseFiles(ctx, target.unit, target.FilePlace, use)
	} else {
		err = useFolder(cmp.Or(target.Volume, target.Sandbox), use)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return contextError(ctx)
	case errors.Is(err, runtime.ErrNotRunning), errors.Is(err, runtime.ErrNotFound):
		return errNotRunning(target.view.GetSpec().GetId())
	}
	return status.Errorf(copyCode(err), "cannot copy %s the task %q: %s", direction, target.view.GetSpec().GetId(), strings.ToValidUTF8(err.Error(), "?"))
}

// useFolder is for a runtime whose tasks have the daemon's own user.
func useFolder(dir string, use func(*os.Root) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return use(root)
}

func copyCode(err error) codes.Code {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return codes.NotFound
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return codes.ResourceExhausted
	default:
		return codes.FailedPrecondition
	}
}
