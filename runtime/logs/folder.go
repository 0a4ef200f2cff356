package logs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"tasklet/runtime"
)

// A task's log is a folder beside its sandbox, which the task can read and cannot change:
//
//	SANDBOX.log/stdout        the stream, byte for byte
//	SANDBOX.log/stdout.old/   its older files, if it is rotated
//	SANDBOX.log/stdout.times  when each piece of it was written
//
// and the same for stderr. The sandbox has links to these. A task on Windows, or one
// that version 1 started, has no such folder: its streams are files in the sandbox itself.

// FolderSuffix follows a sandbox's path in that of its log.
const FolderSuffix = ".log"

var streams = []string{runtime.Stdout, runtime.Stderr}

// Folder is where a sandbox's log is made.
func Folder(sandbox string) string { return sandbox + FolderSuffix }

// Locate returns the folder that has a sandbox's streams. That is private unless it is the sandbox itself.
func Locate(sandbox string) (dir string, private bool) {
	if _, err := os.Lstat(Folder(sandbox)); err != nil {
		return sandbox, false
	}
	return Folder(sandbox), true
}

// WithFolder lists the folders that a task's files are in. The log is first, since it is quick to measure.
func WithFolder(sandbox string) []string {
	if dir, private := Locate(sandbox); private {
		return []string{dir, sandbox}
	}
	return []string{sandbox}
}

// Show makes the empty streams of a log whose folder exists, and symbolic links to them in the
// sandbox. It keeps what is there already, so a task that is started again adds to its log.
//
// A hard link would not do while the task runs: root in a container could write through it.
func Show(sandbox string, rotated bool) error {
	for _, stream := range streams {
		file, err := os.OpenFile(filepath.Join(Folder(sandbox), stream), os.O_RDONLY|os.O_CREATE, 0o640)
		if err != nil {
			return err
		}
		_ = file.Close()
		if err := linkSymbolically(sandbox, stream); err != nil {
			return err
		}
		if rotated {
			if err := linkSymbolically(sandbox, OldDir(stream)); err != nil {
				return err
			}
		}
	}
	return nil
}

// linkTarget is relative, so that it holds wherever the two folders are mounted side by side.
func linkTarget(sandbox, name string) string {
	return filepath.Join("..", filepath.Base(Folder(sandbox)), name)
}

// linkSymbolically leaves alone a file that the task has put in the link's place.
func linkSymbolically(sandbox, name string) error {
	link := filepath.Join(sandbox, name)
	err := os.Symlink(linkTarget(sandbox, name), link)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	found, err := os.Lstat(link)
	if err != nil {
		return err
	}
	isEmpty := found.Mode().IsRegular() && found.Size() == 0
	if !isEmpty && !IsHardLinked(sandbox, name) {
		return nil
	}
	if err := os.Remove(link); err != nil {
		return err
	}
	return os.Symlink(linkTarget(sandbox, name), link)
}

// ShowEnded gives the sandbox of a task that has ended hard links to its streams, so that it is
// whole when it is copied, or mounted in another task. Links that the task has removed come back.
// A failure costs nothing, since the log stays where it is.
func ShowEnded(sandbox string) {
	for _, stream := range streams {
		link := filepath.Join(sandbox, stream)
		target, err := os.Readlink(link)
		if target != linkTarget(sandbox, stream) && !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		// The link is made under another name and renamed, so that no reader finds the name missing.
		file := filepath.Join(Folder(sandbox), stream)
		_ = os.Link(file, file+".link")
		_ = os.Rename(file+".link", link)
	}
}

// ShowsOutput reports whether a name in a sandbox is that of output or a link to it, and not of a file of the task's own.
func ShowsOutput(sandbox, name string) bool {
	if !slices.ContainsFunc(streams, func(stream string) bool { return name == stream || name == OldDir(stream) }) {
		return false
	}
	_, private := Locate(sandbox)
	target, _ := os.Readlink(filepath.Join(sandbox, name))
	return !private || target == linkTarget(sandbox, name) || IsHardLinked(sandbox, name)
}

// IsHardLinked reports whether a file of the log is also the file of that name in the sandbox.
func IsHardLinked(sandbox, name string) bool {
	shown, err := os.Lstat(filepath.Join(sandbox, name))
	if err != nil {
		return false
	}
	logged, err := os.Lstat(filepath.Join(Folder(sandbox), name))
	return err == nil && os.SameFile(shown, logged)
}
