package dockerconfig

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"tasklet/runtime/redact"
)

// Login stores a registry's login as `docker login` does. It returns the name of the helper that
// has the password, or "" if the file has it.
func Login(ctx context.Context, dir, registry, user, password string) (helperName string, err error) {
	config, err := Read(dir)
	if err != nil {
		return "", err
	}
	var stored entry
	program := config.helperFor(registry)
	if program == "" {
		stored.Auth = redact.BasicAuth(user, password)
	} else if err := program.store(ctx, helperLogin{ServerURL: keyOf(registry), Username: user, Secret: password}); err != nil {
		return "", err
	}
	text, err := json.Marshal(stored)
	if err != nil {
		return "", err
	}
	return string(program), replaceEntries(dir, registry, text)
}

// Logout removes a registry's login, and reports whether there was any.
func Logout(ctx context.Context, dir, registry string) (removed bool, err error) {
	config, err := Read(dir)
	if err != nil {
		return false, err
	}
	if program := config.helperFor(registry); program != "" {
		found, err := program.get(ctx, keyOf(registry))
		if removed = !found.IsEmpty(); removed {
			_, err = program.run(ctx, "erase", keyOf(registry))
		}
		if err != nil {
			return false, err
		}
	}
	for key := range config.Auths {
		if Normalize(key) == hostOf(registry) {
			return true, replaceEntries(dir, registry, nil)
		}
	}
	return removed, nil
}

// replaceEntries removes a registry's entries, however they spell it, and adds the given one if it
// is not nil. All else in the file stays.
func replaceEntries(dir, registry string, entry json.RawMessage) error {
	text, err := readText(dir)
	if err != nil {
		return err
	}
	var file, auths map[string]json.RawMessage
	if strings.TrimSpace(text) != "" && json.Unmarshal([]byte(text), &file) != nil || file["auths"] != nil && json.Unmarshal(file["auths"], &auths) != nil {
		return errors.New(Path(dir) + " has changed meanwhile; try again")
	}
	changed := map[string]json.RawMessage{}
	maps.Copy(changed, auths)
	maps.DeleteFunc(changed, func(key string, _ json.RawMessage) bool { return Normalize(key) == hostOf(registry) })
	if entry != nil {
		changed[keyOf(registry)] = entry
	}
	whole := map[string]json.RawMessage{}
	maps.Copy(whole, file)
	if whole["auths"], err = json.Marshal(changed); err != nil {
		return err
	}
	saved, err := json.MarshalIndent(whole, "", "\t")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := Path(dir)
	if target, err := filepath.EvalSymlinks(path); err == nil { // Many keep such files in a repository.
		path = target
	}
	return atomicwriter.WriteFile(path, append(saved, '\n'), 0o600)
}
