//go:build linux

package consoleapi

import (
	"os"
	"path/filepath"
	"strconv"
)

// droppedFile, in a console's folder, has the count. That spares each reader a call of the keeper.
const droppedFile = "dropped"

// Dropped is how many bytes the console in dir could not write.
func Dropped(dir string) uint64 {
	text, _ := os.ReadFile(filepath.Join(dir, droppedFile))
	count, _ := strconv.ParseUint(string(text), 10, 64)
	return count
}

// AddDropped raises the count. It replaces the file, so that no reader finds it half written.
func AddDropped(dir string, more uint64) {
	path := filepath.Join(dir, droppedFile)
	if os.WriteFile(path+".new", strconv.AppendUint(nil, Dropped(dir)+more, 10), 0o600) == nil {
		_ = os.Rename(path+".new", path)
	}
}
