// Package userpath reads a path that no shell has expanded: one from a file, from a variable, or
// after the "=" of a flag. It runs in taskletd and taskctl. It looks up home folders and whether a
// path exists, and changes nothing.
package userpath

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	homeVariables = map[string]bool{"$HOME": true, "${HOME}": true, "%USERPROFILE%": true}
	// variable leaves out a "$" inside a name such as Outer$Inner.class.
	variable = regexp.MustCompile(`^\$[A-Za-z_]\w*|\$[A-Z_][A-Z0-9_]*\b|\$[{(][^})]*[})]|^%\w+%$`)
)

// FromHome reports whether a path begins with ~, ~USER or $HOME.
func FromHome(path string) bool {
	first, _ := cutFirst(path)
	return strings.HasPrefix(first, "~") || homeVariables[first]
}

func cutFirst(path string) (first, rest string) {
	first, _, _ = strings.Cut(filepath.ToSlash(path), "/")
	return first, path[len(first):]
}

// Expand replaces a leading ~, ~USER or $HOME. It refuses any other variable,
// whose value would depend on who started the program, unless a file really has
// that name. A relative path stays so, and is taken to begin at dir.
func Expand(path, dir string) (string, error) {
	if FromHome(path) {
		first, rest := cutFirst(path)
		home, err := homeOf(first)
		if err != nil {
			return "", fmt.Errorf("cannot expand %.200q: %w; write the path in full, or begin it with ./ if that is its name", path, err)
		}
		path = home + rest
	}
	end := 0
	for name := range strings.SplitSeq(filepath.ToSlash(path), "/") {
		end += len(name)
		if found := variable.FindString(name); found != "" && !exists(path[:end], dir) {
			return "", fmt.Errorf("%.80s is not expanded in %.200q; write the path in full", found, path)
		}
		end += len("/")
	}
	return path, nil
}

func exists(path, dir string) bool {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	_, err := os.Lstat(path)
	return err == nil
}

func homeOf(prefix string) (string, error) {
	if prefix == "~" || homeVariables[prefix] {
		return os.UserHomeDir()
	}
	account, err := user.Lookup(strings.TrimPrefix(prefix, "~"))
	if err != nil || account.HomeDir == "" {
		return "", errors.New("no such user has a home directory here")
	}
	return account.HomeDir, nil
}

// Abs is Expand, and then makes the path absolute from dir.
func Abs(path, dir string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	path, err := Expand(path, dir)
	switch {
	case err != nil || filepath.IsAbs(path):
		return path, err
	case os.IsPathSeparator(path[0]) || filepath.VolumeName(path) != "": // on Windows, \a and C:a
		return filepath.Abs(path)
	}
	return filepath.Abs(filepath.Join(dir, path))
}
