package fetcher

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"tasklet/runtime"
)

const (
	plainMode      fs.FileMode = 0o644
	executableMode fs.FileMode = 0o755
	// allowedMode has no setuid, setgid or sticky bit, and lets only the owner write.
	allowedMode fs.FileMode = 0o755

	// maxKnownFolders bounds the memory of a sandboxWriter.
	maxKnownFolders = 8192
	copyBufferBytes = 64 << 10
)

// sandboxWriter writes to a sandbox for one Fetch. The names that it is given have passed
// cleanName.
//
// It has the daemon's rights, and an archive chooses the names. So it writes through no link, and
// replaces a file rather than writing into it, which could change another name of that file. A
// folder and a file never replace each other, so a second run over the remains of a first has the
// same result.
type sandboxWriter struct {
	root    *os.Root
	user    runtime.Account
	options Options
	outputs []fs.FileInfo
	// folders are those known to be real folders, and the user's. It has hashes, since the names
	// in an archive could take gigabytes.
	folders map[nameHash]bool
	// foldersEvicted is true once folders has been emptied to make room.
	foldersEvicted bool
	// protected are the files that earlier URIs named, which no later one may replace.
	protected []fs.FileInfo
	bytes     *budget
	entries   int
	disk      diskMeter
}

// copyBuffers are shared, so that a fetch that waits for its turn has none.
var copyBuffers = sync.Pool{New: func() any { return new([copyBufferBytes]byte) }}

type nameHash [sha256.Size]byte

func hashOf(name string) nameHash { return sha256.Sum256([]byte(name)) }

func openSandbox(sandbox string, user runtime.Account, options Options, limit DiskLimit) (*sandboxWriter, error) {
	root, err := os.OpenRoot(sandbox)
	if err != nil {
		return nil, err
	}
	w := &sandboxWriter{
		root: root, user: user, options: options, folders: map[nameHash]bool{},
		bytes: newBudget(options.MaxBytes), disk: diskMeter{limit: limit},
	}
	if err := w.disk.begin(); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	for _, name := range outputs {
		if info, err := root.Lstat(name); err == nil {
			w.outputs = append(w.outputs, info)
		}
	}
	return w, nil
}

func (w *sandboxWriter) countEntry() error {
	w.entries++
	if w.entries > w.options.MaxEntries {
		return fmt.Errorf("the task's files, directories and links are over the limit of %d", w.options.MaxEntries)
	}
	return w.disk.addEntry()
}

// protect keeps the file that a request has given from later archives. What an
// archive has given is not kept: laying one over another is a habit of Mesos's users.
func (w *sandboxWriter) protect(r request) error {
	name := r.name
	if r.format == bareGzip {
		name = gunzippedName(r.name)
	} else if r.format != notArchive {
		return nil
	}
	info, err := w.root.Lstat(name)
	if err == nil {
		w.protected = append(w.protected, info)
	}
	return err
}

// makeParents makes the folder that name is in, and those above it.
func (w *sandboxWriter) makeParents(name string) error {
	parent := path.Dir(name)
	if parent == "." || w.folders[hashOf(parent)] {
		return nil
	}
	if w.foldersEvicted {
		// The folder may have been made and counted already, with a mode that must stay.
		if err := w.makeParents(parent); err != nil {
			return err
		}
		if info, err := w.root.Lstat(parent); err == nil && info.IsDir() {
			w.remember(parent)
			return w.user.Own(w.root, parent)
		}
	}
	return w.makeFolder(parent, executableMode)
}

func (w *sandboxWriter) remember(folder string) {
	if len(w.folders) == maxKnownFolders {
		clear(w.folders)
		w.foldersEvicted = true
	}
	w.folders[hashOf(folder)] = true
}

func (w *sandboxWriter) makeFolder(name string, mode fs.FileMode) error {
	if err := w.makeParents(name); err != nil {
		return err
	}
	if err := w.countEntry(); err != nil || name == "." {
		return err
	}
	if err := w.root.Mkdir(name, 0o700); errors.Is(err, fs.ErrExist) {
		info, err := w.root.Lstat(name)
		if err != nil {
			return err
		}
		if !info.IsDir() {
			return fmt.Errorf("%q is needed as a directory, but is a file or a link", name)
		}
	} else if err != nil {
		return err
	}
	w.remember(name)
	// Without root, a read-only folder could not be filled.
	if err := w.root.Chmod(name, mode&allowedMode|0o700); err != nil {
		return err
	}
	return w.user.Own(w.root, name)
}

// checkFile fails unless name is a file or link other than the task's output. It compares the files
// themselves, since a file system may have more names for the output than cleanName knows.
func (w *sandboxWriter) checkFile(name string) (fs.FileInfo, error) {
	info, err := w.root.Lstat(name)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%q is needed as a file, but is a directory", name)
	case isAmong(w.outputs, info):
		return nil, errOutput(name)
	}
	return info, nil
}

func isAmong(files []fs.FileInfo, file fs.FileInfo) bool {
	return slices.ContainsFunc(files, func(other fs.FileInfo) bool { return os.SameFile(other, file) })
}

// makeWay prepares for a new file or link: it makes the folders above it, and removes any file that
// has its name.
func (w *sandboxWriter) makeWay(name string) error {
	if err := w.makeParents(name); err != nil {
		return err
	}
	if err := w.countEntry(); err != nil {
		return err
	}
	switch old, err := w.checkFile(name); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case isAmong(w.protected, old):
		return fmt.Errorf("%q would replace an earlier URI's file; give the earlier URI another output_file, or list it after the archive", name)
	}
	return w.root.Remove(name)
}

// writeFile leaves no file if it fails. A zero time means now.
func (w *sandboxWriter) writeFile(ctx context.Context, name string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	if err := w.makeWay(name); err != nil {
		return err
	}
	file, err := w.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	buffer := copyBuffers.Get().(*[copyBufferBytes]byte)
	defer copyBuffers.Put(buffer)
	_, err = io.CopyBuffer(meteredFile{file, &w.disk}, &budgetReader{ctx: ctx, from: content, budget: w.bytes}, buffer[:])
	closeErr := file.Close()
	if err := cmp.Or(err, closeErr); err != nil {
		return errors.Join(err, w.root.Remove(name))
	}
	if err := w.root.Chtimes(name, time.Time{}, modified); err != nil {
		return err
	}
	if err := w.root.Chmod(name, mode&allowedMode); err != nil {
		return err
	}
	return w.user.Own(w.root, name)
}

// symlink takes any target, since only the task will follow it.
func (w *sandboxWriter) symlink(name, target string) error {
	if err := w.makeWay(name); err != nil {
		return err
	}
	if err := w.root.Symlink(target, name); err != nil {
		return err
	}
	return w.user.Own(w.root, name)
}

func (w *sandboxWriter) hardLink(name, target string) error {
	target, err := cleanName(target)
	if err != nil {
		return err
	}
	if err := w.makeParents(target); err != nil {
		return err
	}
	if _, err := w.checkFile(target); err != nil {
		return err
	}
	if name == target { // tar stores a file that it was given twice in this way.
		return w.countEntry()
	}
	if err := w.makeWay(name); err != nil {
		return err
	}
	return w.root.Link(target, name)
}
