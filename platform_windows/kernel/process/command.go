//go:build windows

package process

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf16"

	"golang.org/x/sys/windows"

	"tasklet/runtime"
)

// Environment has its variables by their names in upper case, as Windows compares them.
type Environment map[string]string

// With adds NAME=VALUE entries. The last of a name counts, in any letter case.
func (e Environment) With(entries ...string) Environment {
	for _, entry := range entries {
		if name, _, _ := strings.Cut(entry, "="); name != "" {
			e[strings.ToUpper(name)] = entry
		}
	}
	return e
}

// Get takes a name in upper case.
func (e Environment) Get(name string) string {
	_, value, _ := strings.Cut(e[name], "=")
	return value
}

// Entries are in the order that Windows asks for.
func (e Environment) Entries() (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		entries = append(entries, e[name])
	}
	return entries
}

// SystemEnvironment is the machine's variables, with none of the daemon's or a user's.
func SystemEnvironment() (Environment, error) {
	entries, err := windows.Token(0).Environ(false)
	root, rootErr := windows.GetSystemWindowsDirectory()
	return Environment{}.With("SystemRoot=" + root).With(entries...), cmp.Or(err, rootErr)
}

// ShellLine has cmd.exe take a command as it is: with /s it strips only our quotes.
func ShellLine(command string) string { return `cmd.exe /d /s /c "` + command + `"` }

// CommandOf follows Windows's rules for a launch that runs on the host's files.
func CommandOf(launch runtime.Launch) (Command, error) {
	env, err := SystemEnvironment()
	system, systemErr := windows.GetSystemDirectory()
	if err := cmp.Or(err, systemErr); err != nil {
		return Command{}, err
	}
	env.With(launch.Env...)
	c := Command{Program: filepath.Join(system, "cmd.exe"), Line: ShellLine(launch.Shell), Env: env.Entries(), Dir: launch.Sandbox}
	if dir := launch.Settings.WorkDir; dir != "" {
		c.Dir = dir
		if filepath.IsLocal(dir) {
			c.Dir = filepath.Join(launch.Sandbox, dir)
		}
		if _, err := os.Stat(c.Dir); err != nil {
			return c, fmt.Errorf("cannot enter the working directory %q: %w", dir, err)
		}
	}
	if launch.Shell == "" {
		program, err := find(launch.Program, c.Dir, env)
		if err != nil {
			return c, err
		}
		if extension := strings.ToLower(filepath.Ext(program)); extension == ".bat" || extension == ".cmd" {
			if c.Line, err = batchLine(program, launch.Argv[1:]); err != nil {
				return c, err
			}
		} else {
			c.Program = program
			c.Line = windows.ComposeCommandLine(launch.Argv)
		}
	}
	const maxLine = 32766
	if length := len(utf16.Encode([]rune(c.Line))); length > maxLine {
		return c, fmt.Errorf("the command line has %d characters, over Windows's limit of %d; put long data in a file", length, maxLine)
	}
	return c, nil
}

// batchLine refuses what cmd.exe would act on even between quotes.
func batchLine(program string, args []string) (string, error) {
	var words []string
	for _, word := range append([]string{program}, args...) {
		if strings.ContainsAny(word, "\"%!\r\n") {
			return "", fmt.Errorf(`a batch file cannot safely be given %.100q, for the " %% ! or line end in it; use an environment variable`, word)
		} else if word == "" || strings.ContainsAny(word, " \t&|<>^(),;=") {
			word = `"` + word + `"`
		}
		words = append(words, word)
	}
	return ShellLine(strings.Join(words, " ")), nil
}

// find looks where cmd.exe would: in the working folder, and then in PATH.
func find(program, dir string, env Environment) (string, error) {
	dirs := []string{dir}
	if !strings.ContainsAny(program, `\/:`) {
		dirs = append(dirs, filepath.SplitList(env.Get("PATH"))...)
	}
	extensions := strings.Split(cmp.Or(env.Get("PATHEXT"), ".COM;.EXE;.BAT;.CMD"), ";")
	if filepath.Ext(program) != "" {
		extensions = append([]string{""}, extensions...)
	}
	for _, candidate := range dirs {
		path := program
		if !filepath.IsAbs(path) {
			path = filepath.Join(candidate, path)
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		for _, extension := range extensions {
			if info, err := os.Stat(path + extension); err == nil && !info.IsDir() {
				return filepath.Abs(path + extension) // which also drops the trailing dots that would hide ".bat"
			}
		}
	}
	return "", fmt.Errorf("the program %q was not found in the sandbox or the task's PATH (%s); give its full path, or use the shell for a built-in command", program, env.Get("PATH"))
}
