package registry

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"
)

// The one login of a Distribution.
const (
	User     = "me"
	Password = "canary-7391"
	// passwordHash is Password in bcrypt.
	passwordHash = "$2b$04$abcdefghijklmnopqrstuulxMaDk0.MU1NA50J3TQETAxy2Jmz5Fi"
)

// ProxiedHost is a second name of every Distribution. No resolver knows it, so only a Proxy reaches it.
const ProxiedHost = "registry.test"

// Authentication is how a Distribution asks for its login.
type Authentication string

// The ways that docker-registry has.
const (
	Basic Authentication = "basic"
	Token Authentication = "token"
)

// Distribution is Debian's docker-registry on loopback, with TLS. It lasts as long as its test.
type Distribution struct {
	// Host is as it is written in an image's name, and Port is its port.
	Host, Port string
	// CAFile has the certificate to trust.
	CAFile string
	// pushHost is a second registry on the same files, with no TLS or login, through which tests fill them.
	pushHost    string
	tb          testing.TB
	certificate tls.Certificate
}

// program skips the test unless TASKLET_TEST_REGISTRY names the folder of hack/testbed/registry.sh.
func program(tb testing.TB, name string) string {
	dir := os.Getenv("TASKLET_TEST_REGISTRY")
	if dir == "" {
		tb.Skip("needs Debian's docker-registry: make e2e-cri")
	}
	return filepath.Join(dir, name)
}

func freeAddress(tb testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	defer listener.Close()
	return listener.Addr().String()
}

// serve runs a program until the test ends, and returns once it listens.
func serve(tb testing.TB, address string, command *exec.Cmd) {
	require.NoError(tb, command.Start())
	tb.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	require.Eventually(tb, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond, "%s does not listen", command.Path)
}

func writeFile(tb testing.TB, path string, content []byte) string {
	require.NoError(tb, os.WriteFile(path, content, 0o600))
	return path
}

// NewDistribution starts an empty registry.
func NewDistribution(tb testing.TB, authentication Authentication) *Distribution {
	path := program(tb, "docker-registry")
	dir := tb.TempDir()
	d := &Distribution{Host: freeAddress(tb), tb: tb}
	_, d.Port, _ = strings.Cut(d.Host, ":")
	keyFile := d.makeCertificate(dir)
	auth := fmt.Sprintf("htpasswd: {realm: test, path: %s}", writeFile(tb, dir+"/htpasswd", []byte(User+":"+passwordHash+"\n")))
	if authentication == Token {
		auth = fmt.Sprintf("token: {realm: %s, service: test, issuer: test, rootcertbundle: %s}", d.serveTokens(), d.CAFile)
	}
	start := func(name, address, settings string) {
		config := fmt.Appendf(nil, "version: 0.1\nstorage: {filesystem: {rootdirectory: %s/data}}\n%s\n", dir, settings)
		serve(tb, address, exec.Command(path, "serve", writeFile(tb, filepath.Join(dir, name), config)))
	}
	start("private.yml", d.Host, fmt.Sprintf("http: {addr: %q, tls: {certificate: %s, key: %s}}\nauth: {%s}", d.Host, d.CAFile, keyFile, auth))
	d.pushHost = freeAddress(tb)
	start("open.yml", d.pushHost, fmt.Sprintf("http: {addr: %q}", d.pushHost))
	return d
}

// makeCertificate makes one that signs itself. It serves for TLS and for tokens.
func (d *Distribution) makeCertificate(dir string) (keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(d.tb, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "test"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, DNSNames: []string{ProxiedHost}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(d.tb, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(d.tb, err)
	d.certificate = tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}
	d.CAFile = writeFile(d.tb, dir+"/ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	return writeFile(d.tb, dir+"/key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}))
}

// access is one grant of a token.
type access struct {
	Type    string   `json:"type"`
	Name    string   `json:"name"`
	Actions []string `json:"actions"`
}

// serveTokens starts a token service, which docker-registry lacks, and returns its URL. Like Docker
// Hub's, it lets anyone pull from the repositories beneath public/.
func (d *Distribution) serveTokens() string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		given := user + r.FormValue("username") + ":" + password + r.FormValue("password")
		isUser := given == User+":"+Password
		if !isUser && given != ":" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		var grants []access
		for scope := range strings.FieldsSeq(strings.Join(r.Form["scope"], " ")) {
			if parts := strings.Split(scope, ":"); len(parts) == 3 && (isUser || strings.HasPrefix(parts[1], "public/")) {
				grants = append(grants, access{Type: parts[0], Name: parts[1], Actions: strings.Split(parts[2], ",")})
			}
		}
		fmt.Fprintf(w, `{"token": %q, "access_token": %[1]q}`, d.sign(grants))
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{d.certificate}}
	server.StartTLS()
	d.tb.Cleanup(server.Close)
	return server.URL
}

// sign makes a JSON web token.
func (d *Distribution) sign(grants []access) string {
	encode := base64.RawURLEncoding.EncodeToString
	granted, _ := json.Marshal(grants)
	text := encode(fmt.Appendf(nil, `{"typ": "JWT", "alg": "ES256", "x5c": [%q]}`, base64.StdEncoding.EncodeToString(d.certificate.Certificate[0]))) + "." +
		encode(fmt.Appendf(nil, `{"iss": "test", "aud": "test", "exp": %d, "access": %s}`, time.Now().Add(time.Hour).Unix(), granted))
	hash := sha256.Sum256([]byte(text))
	r, s, _ := ecdsa.Sign(rand.Reader, d.certificate.PrivateKey.(*ecdsa.PrivateKey), hash[:])
	return text + "." + encode(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

// Push takes an image or an index, and returns its full name.
func (d *Distribution) Push(repositoryAndTag string, content remote.Taggable) string {
	d.tb.Helper()
	ref, err := name.ParseReference(d.pushHost+"/"+repositoryAndTag, name.Insecure)
	require.NoError(d.tb, err)
	require.NoError(d.tb, remote.Push(ref, content))
	return d.Host + "/" + repositoryAndTag
}

// Proxy starts Debian's tinyproxy, which asks for a login of its own. It returns the URL for HTTPS_PROXY.
// tinyproxy must be able to find ProxiedHost in /etc/hosts, so it runs with another such file.
func Proxy(tb testing.TB) string {
	path := program(tb, "tinyproxy")
	dir := tb.TempDir()
	address := freeAddress(tb)
	_, port, _ := strings.Cut(address, ":")
	config := writeFile(tb, dir+"/config", fmt.Appendf(nil, "Listen 127.0.0.1\nPort %s\nBasicAuth proxy secret\n", port))
	hosts := writeFile(tb, dir+"/hosts", []byte("127.0.0.1 "+ProxiedHost+"\n"))
	serve(tb, address, exec.Command("unshare", "--mount", "sh", "-ec", `mount --bind "$0" /etc/hosts; exec "$1" -d -c "$2"`, hosts, path, config))
	return "http://proxy:secret@" + address
}
