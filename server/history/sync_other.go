//go:build !linux

package history

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// sync puts the results of keys on the disk.
func (s Store) sync(keys []Key) error {
	for _, key := range keys {
		file, err := os.OpenFile(filepath.Join(s.dir(key), resultFile), os.O_WRONLY, 0)
		if errors.Is(err, fs.ErrNotExist) { // It has expired.
			continue
		} else if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// syncNames does nothing, since NTFS writes a file's name with the file.
func syncNames(string) error { return nil }
