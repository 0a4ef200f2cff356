package fetcher

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"tasklet/runtime"
)

var errLink = errors.New("the path has a symbolic link, which is not followed for an unprivileged task; give the real path")

// withoutLinks is an account that opens no path with a symbolic link in it.
type withoutLinks struct{ runtime.Account }

func (a withoutLinks) Open(path string) (*os.File, error) {
	want, err := lstatWithoutLinks(path)
	if err != nil {
		return nil, err
	}
	file, err := a.Account.Open(filepath.Clean(path))
	if err != nil {
		return nil, err
	}
	// A link may have been put in the path since.
	if got, err := file.Stat(); err != nil || !os.SameFile(want, got) {
		file.Close()
		return nil, errors.New("the file was replaced while it was being opened; try again")
	}
	return file, nil
}

// lstatWithoutLinks holds each folder open while it looks at the next name, so
// that no step that has been checked can be changed behind it.
func lstatWithoutLinks(path string) (fs.FileInfo, error) {
	const separator = string(filepath.Separator)
	top := filepath.VolumeName(path) + separator
	rest, err := filepath.Rel(top, path)
	if err != nil {
		return nil, err
	}
	folder, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return lstatBeneath(folder, strings.Split(rest, separator))
}

func lstatBeneath(folder *os.Root, names []string) (fs.FileInfo, error) {
	entry, err := folder.Lstat(names[0])
	switch {
	case err != nil:
		return nil, err
	case entry.Mode()&(fs.ModeSymlink|fs.ModeIrregular) != 0: // On Windows, a junction is irregular.
		return nil, errLink
	case len(names) == 1:
		return entry, nil
	}
	// With the dot it must be a folder. To open a FIFO would block.
	next, err := folder.OpenRoot(names[0] + "/.")
	if err != nil {
		return nil, err
	}
	defer next.Close()
	if opened, err := next.Stat("."); err != nil || !os.SameFile(entry, opened) {
		return nil, errLink
	}
	return lstatBeneath(next, names[1:])
}
