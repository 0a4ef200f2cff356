// Package dockerconfig reads and writes the logins in Docker's config.json. taskletd, taskctl and
// tasklet-mesos use it. It touches only that file, and runs the credential helpers that the file names.
//
// Docker's own package is not used: it gives a helper no timeout, and drops the keys that it does
// not know when it saves.
package dockerconfig

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"tasklet/runtime"
	"tasklet/runtime/textfile"
)

const (
	fileName = "config.json"
	// MaxBytes is the most that a config.json may have.
	MaxBytes = 1 << 20
	// hub is Docker Hub in an image's name, and hubKey in a config.json.
	hub    = "docker.io"
	hubKey = "https://index.docker.io/v1/"
)

// Config is the part of a config.json that is about logins.
type Config struct {
	Auths       map[string]entry  `json:"auths"`
	CredsStore  string            `json:"credsStore"`
	CredHelpers map[string]string `json:"credHelpers"`
}

type entry struct {
	// Auth is USER:PASSWORD in base64.
	Auth          string `json:"auth,omitempty"`
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	IdentityToken string `json:"identitytoken,omitempty"`
	RegistryToken string `json:"registrytoken,omitempty"`
}

// Path is that of the file in a folder.
func Path(dir string) string { return filepath.Join(dir, fileName) }

// Read reads the file in a folder. With no folder or no file there are no logins.
func Read(dir string) (Config, error) {
	text, err := readText(dir)
	if err != nil {
		return Config{}, err
	}
	config, err := Parse(text)
	if err != nil {
		return config, fmt.Errorf("correct %s: %w", Path(dir), err)
	}
	return config, nil
}

func readText(dir string) (string, error) {
	if dir == "" {
		return "", nil
	}
	text, err := textfile.ReadAtMost(Path(dir), MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return text, err
}

// Parse also takes the older .dockercfg, which has only what is now under "auths". Its error quotes
// none of the text.
func Parse(text string) (config Config, err error) {
	text = strings.TrimPrefix(text, "\ufeff")
	if len(text) > MaxBytes {
		return config, fmt.Errorf("it is over the limit of %d bytes", MaxBytes)
	} else if strings.TrimSpace(text) == "" {
		return config, nil
	}
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		const form = `write JSON such as {"auths": {"HOST": {"auth": "USER:PASSWORD in base64"}}}, with no comment or trailing comma`
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return Config{}, fmt.Errorf("line %d: %s", 1+strings.Count(text[:syntax.Offset], "\n"), form)
		}
		return Config{}, errors.New(form)
	}
	var older map[string]entry
	if config.Auths == nil && json.Unmarshal([]byte(text), &older) == nil {
		config.Auths = older
	}
	return config, nil
}

// Normalize turns the ways to write a registry, or a repository in one, into that of an image's name.
func Normalize(address string) string {
	address = strings.ToLower(strings.TrimSpace(address))
	if _, rest, isURL := strings.Cut(address, "://"); isURL {
		address = rest
	}
	host, path, _ := strings.Cut(strings.TrimRight(address, "/"), "/")
	host = strings.TrimSuffix(host, ":443")
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		host = hub
	}
	if path == "" || path == "v1" || path == "v2" {
		return host
	}
	return host + "/" + path
}

func hostOf(address string) string {
	host, _, _ := strings.Cut(Normalize(address), "/")
	return host
}

// keyOf is the name under which Docker stores a login.
func keyOf(address string) string {
	if host := hostOf(address); host != hub {
		return host
	}
	return hubKey
}

// Find gives the login for a repository such as docker.io/library/nginx, or empty credentials.
func (c Config) Find(ctx context.Context, repository string) (runtime.Credentials, error) {
	if program := c.helperFor(repository); program != "" {
		if found, err := program.get(ctx, keyOf(repository)); err != nil || !found.IsEmpty() {
			return found, err
		}
	}
	return c.FindInFile(repository)
}

// FindInFile is Find that runs no helper. An entry may be for some repositories of a registry, as
// Podman and the kubelet allow, and the one that names the most of the repository counts.
func (c Config) FindInFile(repository string) (runtime.Credentials, error) {
	var best string
	for _, key := range slices.Sorted(maps.Keys(c.Auths)) {
		covers := strings.HasPrefix(Normalize(repository)+"/", Normalize(key)+"/")
		if covers && c.Auths[key] != (entry{}) && len(Normalize(key)) > len(Normalize(best)) {
			best = key
		}
	}
	if best == "" {
		return runtime.Credentials{}, nil
	}
	e := c.Auths[best]
	found := runtime.Credentials{Username: e.Username, Password: e.Password, IdentityToken: e.IdentityToken, BearerToken: e.RegistryToken}
	if e.Auth == "" {
		return found, nil
	}
	plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(e.Auth), "="))
	user, password, isPair := strings.Cut(string(plain), ":")
	if err != nil || !isPair {
		return runtime.Credentials{}, fmt.Errorf(`the "auth" of %s in %s must be USER:PASSWORD in base64`, hostOf(repository), fileName)
	}
	found.Username = user
	found.Password = strings.TrimRight(password, "\r\n") // `echo` adds that.
	return found, nil
}

// helperFor is empty if the registry's login is in the file itself.
func (c Config) helperFor(address string) helper {
	var own string
	for _, key := range slices.Sorted(maps.Keys(c.CredHelpers)) {
		if Normalize(key) == hostOf(address) {
			own = c.CredHelpers[key]
		}
	}
	return helper(cmp.Or(own, c.CredsStore))
}
