package images

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	hosts "github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/stretchr/testify/require"

	"tasklet/api/mtls"
)

// hostsFolder has a hosts.toml, ca.crt, tls.crt, tls.key, and the last two together in both.pem.
func hostsFolder(t *testing.T, text string) string {
	dir := t.TempDir()
	authority, err := mtls.OpenAuthority(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, authority.IssueClient(dir, time.Hour, "node"))
	var both []byte
	for _, name := range []string{mtls.CertificateFile, mtls.KeyFile} {
		part, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		both = append(both, part...)
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "both.pem"), both, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, hostsFile), []byte(text), 0o600))
	return dir
}

func TestAHostsFileMeansWhatItDoesToContainerd(t *testing.T) {
	for name, text := range map[string]string{
		"no server":         "capabilities = ['pull']\nskip_verify = true\nunknown = 1",
		"a bare server":     "server = 'other.test:5000'\ncapabilities = ['Pull', 'resolve']",
		"paths":             "server = 'https://a.test/v2/'\n[host.'b.test/base']\n[host.'c.test/base']\noverride_path = true\n[host.'d.test']\noverride_path = true",
		"order":             "[host.'z.test']\n[host.'z.test'.header]\nX-One = 'a'\nX-Two = ['b', 'c']\n[host.'a.test']\n[host.'m.test'.header]\nX-One = 'd'",
		"plain HTTP":        "server = 'http://a.test'\n[host.'http://b.test']\nskip_verify = false\n[host.'http://c.test:80']\nca = 'ca.crt'",
		"authorities":       "ca = 'ca.crt'\n[host.'a.test']\nca = ['ca.crt', 'tls.crt']\n[host.'b.test']\ndial_timeout = '1s'",
		"client identities": "client = 'both.pem'\n[host.'a.test']\nclient = ['both.pem', ['tls.crt', 'tls.key']]",
	} {
		t.Run(name, func(t *testing.T) {
			dir := hostsFolder(t, text)
			all, err := hosts.ConfigureHosts(t.Context(), hosts.HostOptions{
				HostDir:       func(string) (string, error) { return dir, nil },
				DefaultScheme: "https",
			})("docker.io")
			require.NoError(t, err)
			ours, err := parseHostsFile("docker.io", dir, text)
			require.NoError(t, err)
			require.Len(t, ours, len(all))
			for i, want := range all {
				got := ours[i]
				require.Equal(t, []string{want.Scheme, want.Host, want.Path}, []string{got.Scheme, got.Host, got.Path})
				require.Equal(t, want.Capabilities, got.Capabilities)
				require.Len(t, got.Header, len(want.Header))
				for name, values := range want.Header {
					require.Equal(t, values, got.Header.Values(name))
				}
				require.IsType(t, want.Client.Transport, got.Client.Transport)
				direct, isDirect := want.Client.Transport.(*http.Transport)
				require.Equal(t, want.Scheme == "http" || !isDirect, got.plainHTTP)
				if isDirect {
					config := got.Client.Transport.(*http.Transport).TLSClientConfig
					require.Equal(t, direct.TLSClientConfig.InsecureSkipVerify, config.InsecureSkipVerify)
					require.Equal(t, direct.TLSClientConfig.Certificates, config.Certificates)
					require.True(t, direct.TLSClientConfig.RootCAs.Equal(config.RootCAs))
				}
			}
		})
	}
}

func TestAMistakeInAHostsFileIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"capabilities = ['fetch']":   `unknown capability "fetch"`,
		"ca = 1":                     `"ca" takes a string`,
		"ca = 'absent.pem'":          "absent.pem",
		"ca = 'tls.key'":             "has no certificate",
		"client = [[]]":              "is not a pair",
		"client = 'tls.crt'":         "client: ",
		"dial_timeout = 'soon'":      "dial_timeout: ",
		"[header]\nX-Key = ['a', 1]": `"X-Key" takes a string`,
	} {
		_, err := parseHostsFile("docker.io", hostsFolder(t, text), text)
		require.ErrorContains(t, err, want)
	}
}
