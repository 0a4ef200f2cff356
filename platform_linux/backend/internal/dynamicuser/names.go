//go:build linux

package dynamicuser

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"tasklet/runtime"
)

const (
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
)

// WriteAccountFiles puts copies of /etc/passwd and /etc/group in dir, each with
// a line for the user.
//
// Programs such as initdb, ssh and whoami refuse to run as a user that has no
// name. So a task sees these copies in place of the host's files, which stay as they are.
func WriteAccountFiles(dir string, id runtime.UserID, home string) error {
	if strings.ContainsAny(home, ":\n") { // The format has no way to quote these.
		home = "/"
	}
	name := fmt.Sprintf("tasklet-%d", id)
	lines := map[string]string{
		passwdFile: fmt.Sprintf("%s:x:%d:%d:tasklet dynamic user:%s:/bin/sh\n", name, id, id, home),
		groupFile:  fmt.Sprintf("%s:x:%d:\n", name, id),
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for original, line := range lines {
		text, err := os.ReadFile(original)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if len(text) > 0 && text[len(text)-1] != '\n' {
			text = append(text, '\n')
		}
		if err := os.WriteFile(copyOf(original, dir), append(text, line...), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// AccountFiles has the copies that are in dir, by the paths of their originals.
func AccountFiles(dir string) map[string]string {
	copies := map[string]string{}
	for _, original := range []string{passwdFile, groupFile} {
		if _, err := os.Lstat(copyOf(original, dir)); err == nil {
			copies[original] = copyOf(original, dir)
		}
	}
	return copies
}

func copyOf(original, dir string) string { return filepath.Join(dir, filepath.Base(original)) }
