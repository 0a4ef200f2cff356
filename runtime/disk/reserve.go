package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// Reserve is room that is held by files with nothing in them, so that it can be
// given back when the file system is full. It keeps no state but those files.
type Reserve struct {
	Disk Disk
	Dir  string
}

// blocksFile holds the bytes. The inodes are held by empty files, numbered from 0.
func (r Reserve) blocksFile() string { return filepath.Join(r.Dir, "blocks") }

func (r Reserve) inodeFile(number int64) string {
	return filepath.Join(r.Dir, "inode-"+strconv.FormatInt(number, 10))
}

// Held is how much the reserve has now.
func (r Reserve) Held(resource Resource) (held int64) {
	if resource == Bytes {
		if info, err := os.Lstat(r.blocksFile()); err == nil {
			held = info.Size()
		}
		return held
	}
	for ; ; held++ {
		if _, err := os.Lstat(r.inodeFile(held)); err != nil {
			return held
		}
	}
}

// Resize takes or gives back room until the reserve has that much. Giving back needs no room.
func (r Reserve) Resize(resource Resource, amount int64) error {
	held := r.Held(resource)
	if amount > held {
		if err := os.Mkdir(r.Dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if resource == Bytes {
		return r.resizeBlocks(held, amount)
	}
	for ; held > amount; held-- {
		if err := os.Remove(r.inodeFile(held - 1)); err != nil {
			return err
		}
	}
	for ; held < amount; held++ {
		if err := os.WriteFile(r.inodeFile(held), nil, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (r Reserve) resizeBlocks(held, amount int64) error {
	if amount == held {
		return nil
	} else if amount < held {
		return os.Truncate(r.blocksFile(), amount)
	}
	file, err := os.OpenFile(r.blocksFile(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(r.Disk.Allocate(file, amount), file.Close())
}
