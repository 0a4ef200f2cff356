package images

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	hosts "github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"

	"tasklet/runtime/membudget"
	"tasklet/runtime/textfile"
)

const (
	hostsFile         = "hosts.toml"
	maxHostsFileBytes = 256 << 10
)

// registryHost is a registry or one of its mirrors.
type registryHost struct {
	docker.RegistryHost
	// plainHTTP is true if hosts.toml gives the host as http://. Scheme does not
	// tell, since a host that also has TLS settings is tried with HTTPS first.
	plainHTTP bool
	// pool is the transport beneath Client, which keeps connections open between requests.
	pool *http.Transport
}

// readHosts lists a registry's mirrors, and then the registry. Each pull reads the configuration, and so a change needs no restart.
func (s *Store) readHosts(registry string) ([]registryHost, error) {
	if s.config.RegistryConfigDir == "" {
		return defaultHosts(registry, "")
	}
	dir, err := hosts.HostDirFromRoot(s.config.RegistryConfigDir)(registry)
	if errdefs.IsNotFound(err) {
		return defaultHosts(registry, "")
	} else if err != nil {
		return nil, err
	}
	text, err := textfile.ReadAtMost(filepath.Join(dir, hostsFile), maxHostsFileBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if text == "" {
		return defaultHosts(registry, dir)
	}
	return parseHostsFile(registry, dir, text)
}

// defaultHosts returns the registry alone, over HTTPS. If dir is given, it uses
// the certificates there that are named as Docker names them.
func defaultHosts(registry, dir string) ([]registryHost, error) {
	var pool *http.Transport
	found, err := hosts.ConfigureHosts(context.Background(), hosts.HostOptions{
		HostDir: func(string) (string, error) { return dir, nil },
		// Without a scheme, containerd takes any certificate from localhost, or plain HTTP.
		DefaultScheme: "https",
		UpdateClient: func(client *http.Client) error {
			pool = client.Transport.(*http.Transport)
			tune(pool)
			return nil
		},
	})(registry)
	var all []registryHost
	for _, host := range found {
		all = append(all, registryHost{RegistryHost: host, pool: pool})
	}
	return all, err
}

// tune changes what containerd's transport has for a pull of its own.
func tune(pool *http.Transport) {
	pool.MaxResponseHeaderBytes = membudget.MaxHeaderBytes
	pool.MaxIdleConns = connectionsPerPull
	pool.MaxIdleConnsPerHost = connectionsPerPull
}
