package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"

	"tasklet/runtime/textfile"
)

const (
	fileVersion = 1
	// maxFileBytes has room for a thousand entries. The parser's time grows with the square of their count.
	maxFileBytes = 128 << 10

	form = `the tables are [principals.NAME], [anonymous] and [clients.NAME], with a NAME that has a dot in quotes; ` +
		`their keys are users, read-only-paths, writable-paths, runtime-handlers, capabilities and devices, ` +
		`each a list such as ["a", "b"], and unlimited, which is true or false`
)

var userForm = regexp.MustCompile(`^[^:,*]+(:[^:,*]+)?$`)

// Load reads a policy file.
func Load(path string) (Policy, error) {
	text, err := textfile.ReadAtMost(path, maxFileBytes)
	if err != nil {
		return Policy{}, fmt.Errorf("cannot read the policy: %w", err)
	}
	p, err := Parse(text)
	if err != nil {
		return Policy{}, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

// Parse refuses whatever it does not know, since a key that was passed over could have been a limit.
func Parse(text string) (Policy, error) {
	p := Policy{Version: fileVersion}
	if err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(&p); err != nil {
		return Policy{}, fmt.Errorf("%w; %s", locate(err, text), form)
	}
	var document map[string]any
	if err := cmp.Or(toml.Unmarshal([]byte(text), &document), checkSpellings(document, false)); err != nil {
		return Policy{}, err
	}
	if p.Version != fileVersion {
		return Policy{}, fmt.Errorf("version %d is not known to this release, which reads version %d", p.Version, fileVersion)
	}
	if err := p.Anonymous.check(); err != nil {
		return Policy{}, fmt.Errorf("[anonymous]: %w", err)
	}
	if err := errors.Join(checkTables("principals", p.Principals), checkTables("clients", p.Clients)); err != nil {
		return Policy{}, err
	}
	return p, nil
}

// locate quotes the line in ASCII, which shows up a no-break space or a curly quote.
func locate(err error, text string) error {
	fault, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	number, _ := fault.Position()
	line := strings.TrimSuffix(strings.Split(text+"\n", "\n")[number-1], "\r")
	return fmt.Errorf("line %d, %+.80q: %w", number, line, fault)
}

// checkSpellings refuses a key that is given twice in different cases, of which
// the decoder would keep one in silence. The names of callers do differ by case.
func checkSpellings(table map[string]any, ofNames bool) error {
	seen := map[string]bool{}
	for key, value := range table {
		lower := strings.ToLower(key)
		if seen[lower] && !ofNames {
			return fmt.Errorf("the key %q is given twice, in different spellings", lower)
		}
		seen[lower] = true
		inner, _ := value.(map[string]any)
		if err := checkSpellings(inner, !ofNames && lower != "anonymous"); err != nil {
			return err
		}
	}
	return nil
}

func checkTables(kind string, entries map[string]Entry) error {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		err := entries[name].check()
		if !isPlain(name) {
			err = errors.New("a name must not be empty, or have a space at either end")
		}
		if err != nil {
			return fmt.Errorf("[%s.%+q]: %w", kind, name, err)
		}
	}
	return nil
}

func (e Entry) check() error {
	paths := slices.Concat(e.ReadOnlyPaths, e.WritablePaths, e.Devices)
	if e.Unlimited && (e.Users != nil || len(paths) > 0 || len(e.RuntimeHandlers) > 0 || len(e.Capabilities) > 0) {
		return errors.New("with unlimited = true the other keys would limit nothing; leave out one or the other")
	}
	for _, user := range e.users() {
		if !isPlain(user) || !userForm.MatchString(user) {
			return fmt.Errorf("%+q is not a user; write each as USER or USER:GROUP, in quotes of its own and with no wildcard", user)
		}
	}
	for _, path := range paths {
		if !isPlain(path) || !filepath.IsAbs(path) || strings.Contains(path, "*") {
			return fmt.Errorf("%+q is not an absolute path with no wildcard; a directory includes all that is beneath it", path)
		}
	}
	for _, handler := range e.RuntimeHandlers {
		if !isPlain(handler) {
			return fmt.Errorf("%+q is not the name of a runtime handler", handler)
		}
	}
	return e.checkCapabilities()
}

// isPlain is false of a name that would match nothing for a cause that is hard to see.
func isPlain(name string) bool {
	isHidden := func(r rune) bool { return !unicode.IsPrint(r) }
	return name != "" && name == strings.TrimSpace(name) && !strings.ContainsFunc(name, isHidden)
}
