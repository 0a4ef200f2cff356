//go:build unix

package doctor

import (
	"os"
	"path/filepath"
	"syscall"
)

// trusted reports whether a socket and its folder are root's or the caller's.
// A daemon's settings name programs, which the checks run.
func trusted(socket string) bool {
	for _, path := range []string{socket, filepath.Dir(socket)} {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) != nil || stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
			return false
		}
	}
	return true
}
