// Package filecopy turns a file or a folder into a tar archive, and back, by the rules of
// `docker cp`. It runs in taskletd for a task's side of a copy, and in taskctl for the user's.
//
// A task can change its files during a copy, and an archive can come from anyone. So
// each access is made through an os.Root, which no link leads out of.
package filecopy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// Contents is the name by which a folder's files are copied without the folder.
const Contents = "."

// Tree is one side's files.
type Tree interface {
	// Resolve follows every link in a path. What does not exist of the path is kept as it is.
	Resolve(path string) (string, error)
	// OpenDir opens a folder whose path has been resolved.
	OpenDir(path string) (*os.Root, error)
}

// Local is the files of this process, as any program sees them.
type Local struct{}

// Resolve implements Tree.
func (Local) Resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return filepath.Clean(path), nil
	}
	return resolved, err
}

// OpenDir implements Tree.
func (Local) OpenDir(path string) (*os.Root, error) { return os.OpenRoot(asFolder(path)) }

// Confined is the files beneath a folder, and no others.
type Confined struct {
	Root *os.Root
	// SeenAt is the folder's path for the task, and a link that leads out of it is refused.
	// It is empty for the root of a container, which no link can lead out of.
	SeenAt string
}

// Resolve implements Tree. Its answer may be out of date at once, and nothing depends on it for safety.
func (c Confined) Resolve(path string) (string, error) {
	resolved, err := securejoin.SecureJoinVFS(string(filepath.Separator), path, links(c))
	return relative(resolved), err
}

// OpenDir implements Tree.
func (c Confined) OpenDir(path string) (*os.Root, error) { return openDir(c.Root, path) }

func openDir(root *os.Root, name string) (*os.Root, error) { return root.OpenRoot(asFolder(name)) }

// asFolder puts a separator and a dot after a name, so that the kernel refuses a FIFO or a device and does not open it.
func asFolder(name string) string { return name + string(filepath.Separator) + "." }

// links implements securejoin.VFS.
type links Confined

func (l links) Lstat(name string) (fs.FileInfo, error) { return l.Root.Lstat(relative(name)) }

func (l links) Readlink(name string) (string, error) {
	target, err := l.Root.Readlink(relative(name))
	if err != nil || l.SeenAt == "" {
		return target, err
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(l.SeenAt, filepath.Dir(name), target)
	}
	within, err := filepath.Rel(l.SeenAt, target)
	if err != nil || !filepath.IsLocal(within) {
		return "", fmt.Errorf("the link %q leads out of the task's files, and is not followed", relative(name))
	}
	return string(filepath.Separator) + within, nil
}

func relative(path string) string { return filepath.Join(".", path) }

// Name is what the file at a path is called in the folder that it is copied to. For "dir/." that is Contents.
func Name(path string) string {
	_, name := filepath.Split(trimSeparators(path))
	if name == "" || name == ".." {
		return Contents
	}
	return name
}

func trimSeparators(path string) string {
	return strings.TrimRightFunc(path, func(c rune) bool { return c == '/' || c == filepath.Separator })
}

// MeansFolder is true of a path that ends in a separator or a dot.
func MeansFolder(path string) bool { return trimSeparators(path) != path || Name(path) == Contents }

// withPath puts the path that the user knows in place of one that is relative to some root.
func withPath(path string, err error) error {
	if pathErr, is := errors.AsType[*fs.PathError](err); is {
		err = pathErr.Err
	} else if linkErr, is := errors.AsType[*os.LinkError](err); is {
		err = linkErr.Err
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q: %w", path, err)
}
