package images

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// hostSettings is one host's table in containerd's hosts.toml.
//
// containerd's own reader of that file is not used. It takes only a folder, in
// which the file must be UTF-8 with no byte order mark, and at a mistake it logs
// and then pulls past the mirrors. A test holds this one to the same results.
type hostSettings struct {
	Capabilities []string `toml:"capabilities"`
	// CA and each value of Header are a string or a list of them.
	CA     any            `toml:"ca"`
	Header map[string]any `toml:"header"`
	// Client is a file with a certificate and its key, or a list. An entry of the
	// list is such a file, or a pair of a certificate's file and a key's.
	Client       any    `toml:"client"`
	SkipVerify   *bool  `toml:"skip_verify"`
	OverridePath bool   `toml:"override_path"`
	DialTimeout  string `toml:"dial_timeout"`
}

var hostCapabilities = map[string]docker.HostCapabilities{
	"pull":      docker.HostCapabilityPull,
	"resolve":   docker.HostCapabilityResolve,
	"push":      docker.HostCapabilityPush,
	"referrers": docker.HostCapabilityReferrers,
}

const allCapabilities = docker.HostCapabilityPull | docker.HostCapabilityResolve | docker.HostCapabilityPush | docker.HostCapabilityReferrers

// parseHostsFile returns the mirrors, and then the server. Relative paths begin at dir.
func parseHostsFile(registry, dir, text string) ([]registryHost, error) {
	var file struct {
		hostSettings
		Server  string                  `toml:"server"`
		Mirrors map[string]hostSettings `toml:"host"`
	}
	if err := toml.Unmarshal([]byte(text), &file); err != nil {
		return nil, err
	}
	var all []registryHost
	for _, address := range mirrorOrder(text) {
		mirror, err := file.Mirrors[address].host(address, dir)
		if err != nil {
			return nil, err
		}
		all = append(all, mirror)
	}
	server, err := file.host(file.Server, dir)
	if err != nil {
		return nil, err
	}
	if server.Host == "" { // The file names no server, so its settings are for the registry itself.
		defaults, err := defaultHosts(registry, "")
		if err != nil {
			return nil, err
		}
		server.Scheme = defaults[0].Scheme
		server.Host = defaults[0].Host
		server.Path = defaults[0].Path
		server.Capabilities = defaults[0].Capabilities
	}
	return append(all, server), nil
}

// mirrorOrder lists the [host."ADDRESS"] tables of valid TOML as they are
// written. Mirrors are tried in that order, which a decoded map has lost.
func mirrorOrder(text string) (addresses []string) {
	var parser unstable.Parser
	parser.Reset([]byte(text))
	for parser.NextExpression() {
		if parser.Expression().Kind != unstable.Table {
			continue
		}
		var key []string
		for part := parser.Expression().Key(); part.Next(); {
			key = append(key, string(part.Node().Data))
		}
		if len(key) >= 2 && key[0] == "host" && key[1] != "" && !slices.Contains(addresses, key[1]) {
			addresses = append(addresses, key[1])
		}
	}
	return addresses
}

// host applies the settings to an address, which is a URL or else a host that speaks HTTPS.
func (h hostSettings) host(address, dir string) (host registryHost, err error) {
	if !strings.HasPrefix(address, "http") {
		address = "https://" + address
	}
	location, err := url.Parse(address)
	if err != nil {
		return host, err
	}
	host.Scheme = location.Scheme
	host.Host = location.Host
	host.plainHTTP = location.Scheme == "http"
	if location.Path != "" {
		host.Path = path.Clean(location.Path)
	}
	if !h.OverridePath && !strings.HasSuffix(host.Path, "/v2") {
		host.Path += "/v2"
	}
	if host.Capabilities, err = h.capabilities(); err != nil {
		return host, err
	}
	if host.Header, err = h.header(); err != nil {
		return host, err
	}
	next, err := h.transport(dir)
	if err != nil {
		return host, err
	}
	host.pool = next
	host.Client = &http.Client{Transport: next}
	// As in containerd, an http:// host that has TLS settings too is tried with HTTPS first.
	hasTLS := h.CA != nil || h.Client != nil || h.SkipVerify != nil
	if host.plainHTTP && hasTLS && location.Port() != "80" {
		host.Scheme = "https"
		host.Client.Transport = docker.NewHTTPFallback(next)
	}
	return host, nil
}

func (h hostSettings) capabilities() (all docker.HostCapabilities, err error) {
	if len(h.Capabilities) == 0 {
		return allCapabilities, nil
	}
	for _, name := range h.Capabilities {
		capability, known := hostCapabilities[strings.ToLower(name)]
		if !known {
			return 0, fmt.Errorf("unknown capability %.40q; use pull, resolve, push or referrers", name)
		}
		all |= capability
	}
	return all, nil
}

// header spells the names as net/http does, whose methods miss any other spelling.
func (h hostSettings) header() (http.Header, error) {
	header := http.Header{}
	for name, given := range h.Header {
		values, err := stringsOf(name, given)
		if err != nil {
			return nil, err
		}
		for _, value := range values {
			header.Add(name, value)
		}
	}
	return header, nil
}

func (h hostSettings) transport(dir string) (*http.Transport, error) {
	authorities, err := h.authorities(dir)
	if err != nil {
		return nil, err
	}
	certificates, err := h.certificates(dir)
	if err != nil {
		return nil, err
	}
	next := docker.DefaultHTTPTransport(&tls.Config{
		RootCAs:            authorities,
		Certificates:       certificates,
		InsecureSkipVerify: h.SkipVerify != nil && *h.SkipVerify,
	})
	tune(next)
	if h.DialTimeout != "" {
		timeout, err := time.ParseDuration(h.DialTimeout)
		if err != nil {
			return nil, fmt.Errorf("dial_timeout: %w", err)
		}
		next.DialContext = (&net.Dialer{Timeout: timeout}).DialContext
	}
	return next, nil
}

// authorities are the host's own and those of "ca". Nil stands for the host's alone.
func (h hostSettings) authorities(dir string) (*x509.CertPool, error) {
	files, err := stringsOf("ca", h.CA)
	if err != nil || len(files) == 0 {
		return nil, err
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		text, err := os.ReadFile(pathFrom(dir, file))
		if err != nil {
			return nil, fmt.Errorf("ca: %w", err)
		}
		if !pool.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("ca: %q has no certificate in PEM", file)
		}
	}
	return pool, nil
}

func (h hostSettings) certificates(dir string) (all []tls.Certificate, err error) {
	for _, entry := range listOf(h.Client) {
		files, err := stringsOf("client", entry)
		if err != nil {
			return nil, err
		}
		if _, isPair := entry.([]any); isPair && len(files) != 2 {
			return nil, fmt.Errorf("client: %q is not a pair of a certificate and its key", files)
		}
		keyFile := files[len(files)-1]
		certificate, err := tls.LoadX509KeyPair(pathFrom(dir, files[0]), pathFrom(dir, keyFile))
		if err != nil {
			return nil, fmt.Errorf("client: %w", err)
		}
		all = append(all, certificate)
	}
	return all, nil
}

// listOf takes a lone value as a list of one.
func listOf(value any) []any {
	if list, isList := value.([]any); isList || value == nil {
		return list
	}
	return []any{value}
}

// stringsOf quotes no value in its error, since a header may be a secret.
func stringsOf(key string, value any) (all []string, err error) {
	for _, item := range listOf(value) {
		text, isString := item.(string)
		if !isString {
			return nil, fmt.Errorf("%.80q takes a string or a list of strings", key)
		}
		all = append(all, text)
	}
	return all, nil
}

func pathFrom(dir, file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(dir, file)
}
