package logs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Gap is output that a reader does not get.
type Gap struct {
	Cause Cause
	// Bytes is zero if the amount is unknown.
	Bytes int64
}

// Cause says why there is a gap. It is zero if there is none.
type Cause int

// The causes.
const (
	// Rotated output made way for newer output.
	Rotated Cause = iota + 1
	// Truncated and Removed are what the task, or somebody else, did to the file.
	Truncated
	Removed
	// Dropped output could not be written.
	Dropped
)

// dropMarker names a file beside a stream that says that some of a stream was
// dropped. It is empty, so that even a full disk takes it.
func dropMarker(stream string) string { return stream + ".incomplete" }

func (o Output) hasDropped(stream string) bool {
	_, err := os.Lstat(filepath.Join(o.dir(), dropMarker(stream)))
	return err == nil
}

// Lacks reports whether a stream's current file is absent. That is so before a
// launch has made it, and for a moment in each rotation.
func (o Output) Lacks(stream string) bool {
	_, err := os.Lstat(filepath.Join(o.dir(), stream))
	return errors.Is(err, fs.ErrNotExist)
}

// hasShrunk reports whether the marks show that a file was once longer than it was later.
func (o Output) hasShrunk(stream string) bool {
	if o.Rotated { // its marks also fall when the daemon is out of descriptors
		return false
	}
	var longest int64
	for _, m := range o.marks() {
		if m.Of(stream) < longest {
			return !o.Lacks(stream)
		}
		longest = m.Of(stream)
	}
	return o.Sizes().Of(stream) < longest && !o.Lacks(stream)
}
