package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"tasklet/cmd/internal/userpath"
	"tasklet/runtime/textfile"
)

const (
	fileVersion = 1
	// maxFileBytes is small because the parser's time grows with the square of the count of keys.
	maxFileBytes = 128 << 10
)

// loadFile sets each of keys that the file has and the command line has not. It
// leaves every path in them absolute, so that they mean the same from any folder.
func loadFile(keys *pflag.FlagSet, path string, required bool) error {
	for name := range pathKeys {
		flag := keys.Lookup(name)
		if err := setKey(flag, flag.Value.String(), "."); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	if path == "" {
		return nil
	}
	path, err := userpath.Expand(path, ".")
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	text, err := textfile.ReadAtMost(path, maxFileBytes)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !required:
		return nil
	case errors.Is(err, textfile.ErrTooLarge):
		return fmt.Errorf(`the configuration %w; a long list of resources can have its own file, as resources = "file://PATH"`, err)
	case err != nil:
		return fmt.Errorf("cannot read the configuration: %w", err)
	}
	values, err := parseFile(keys, text)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for name, value := range values {
		if flag := keys.Lookup(name); !flag.Changed {
			if err := setKey(flag, value, filepath.Dir(path)); err != nil {
				return fmt.Errorf("%s: %s: %w", path, name, err)
			}
		}
	}
	return nil
}

// setKey takes relative paths in the value to begin at dir.
func setKey(flag *pflag.Flag, value, dir string) error {
	value, err := resolvePaths(flag.Name, value, dir)
	if err != nil {
		return err
	}
	return flag.Value.Set(value)
}

// parseFile returns the values by their flags' names.
func parseFile(keys *pflag.FlagSet, text string) (map[string]string, error) {
	var document map[string]any
	if err := toml.Unmarshal([]byte(text), &document); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			// In ASCII, which shows up a no-break space, a curly quote or a bare CR.
			err = fmt.Errorf("line %d, %+.80q: %w", line, strings.TrimSuffix(strings.Split(text+"\n", "\n")[line-1], "\r"), err)
		}
		return nil, fmt.Errorf(`%w; write each key once, as key = "value"`, err)
	}
	values := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(document)) {
		name := strings.ReplaceAll(strings.ToLower(key), "_", "-")
		value, isText := document[key].(string)
		_, repeated := values[name]
		isPath := pathKeys[name] != nil && !slices.Contains(listKeys, name)
		switch {
		case name == "version" && fmt.Sprint(document[key]) == fmt.Sprint(fileVersion):
		case name == "version":
			return nil, fmt.Errorf("version %.80s is not known to this release, which reads version %d", fmt.Sprint(document[key]), fileVersion)
		case keys.Lookup(name) == nil:
			var known []string
			keys.VisitAll(func(flag *pflag.Flag) { known = append(known, flag.Name) })
			return nil, fmt.Errorf("unknown key %.80q; the keys are %s", key, strings.Join(known, ", "))
		case !isText:
			return nil, fmt.Errorf("the value of %q must be a string in quotes, written as for --%s", key, name)
		case isPath && strings.ContainsFunc(strings.TrimSpace(value), unicode.IsControl):
			return nil, fmt.Errorf(`the path %q of %q has a control character; put a path with \ in single quotes`, value, key)
		case repeated:
			return nil, fmt.Errorf("the key %q is given twice, in different spellings", name)
		default:
			values[name] = strings.TrimSpace(value)
		}
	}
	return values, nil
}

// shownSettings are what the daemon tells a client of its settings.
type shownSettings struct {
	inForce map[string]string
	flags   []string
}

// givenFlags writes the command line's settings so that they mean the same from any folder. It follows loadFile.
func givenFlags(keys *pflag.FlagSet, file string, fileGiven bool) (flags []string) {
	if fileGiven {
		if file != "" {
			file, _ = userpath.Expand(file, ".") // loadFile has reported any error.
			file, _ = filepath.Abs(file)
		}
		flags = append(flags, "--config="+file)
	}
	keys.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			flags = append(flags, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return flags
}

// inForce gives the settings that loadFile has left.
func inForce(keys *pflag.FlagSet) map[string]string {
	values := map[string]string{}
	keys.VisitAll(func(flag *pflag.Flag) { values[flag.Name] = flag.Value.String() })
	return values
}

// printFile writes a file that loadFile reads back to the same settings.
func printFile(out io.Writer, keys *pflag.FlagSet) error {
	_, err := fmt.Fprintf(out, "version = %d\n", fileVersion)
	values := inForce(keys)
	keys.VisitAll(func(flag *pflag.Flag) {
		_, writeErr := fmt.Fprintf(out, "\n# %s\n", flag.Usage)
		err = errors.Join(err, writeErr, toml.NewEncoder(out).Encode(map[string]string{flag.Name: values[flag.Name]}))
	})
	return err
}
