//go:build linux

package overlay

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	continuity "github.com/containerd/continuity/fs"
)

// WriteChanges writes the upper folder of a stack as an image layer. Nothing may write to the stack meanwhile.
func WriteChanges(to io.Writer, upper string) error {
	// The writer puts ".wh." before the name of what is deleted, which makes this the mark of an opaque folder.
	const everything = ".wh..opq"
	layer := archive.NewChangeWriter(to, upper)
	err := filepath.Walk(upper, func(path string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(path, upper)
		switch {
		case err != nil || name == "":
			return err
		case isWhiteout(info):
			return layer.HandleChange(continuity.ChangeKindDelete, name, nil, nil)
		}
		if err := layer.HandleChange(continuity.ChangeKindAdd, name, info, nil); err != nil || !info.IsDir() || !hasMark(path, opaqueMark) {
			return err
		}
		return layer.HandleChange(continuity.ChangeKindDelete, filepath.Join(name, everything), nil, nil)
	})
	return errors.Join(err, layer.Close())
}
