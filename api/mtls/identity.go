// Package mtls is the mutual TLS that guards the Task API on TCP. `taskctl certs` writes the
// certificates, taskletd listens, and the Go client connects; tasklet-mesos also serves HTTPS with
// it. It touches only the folders and the address that it is given.
package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
)

// The files of an identity, named as in a Kubernetes TLS secret.
const (
	AuthorityFile   = "ca.crt"
	CertificateFile = "tls.crt"
	KeyFile         = "tls.key"
)

// Identity is a folder with a certificate, its key, and the authorities that it
// trusts. It is read again for each connection, so renewal takes no restart.
type Identity struct {
	dir  string
	last atomic.Pointer[material]
}

type material struct {
	certificate tls.Certificate
	authorities *x509.CertPool
}

// Load fails if the folder cannot be used now.
func Load(dir string) (*Identity, error) {
	m, err := read(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot use the TLS directory %s: %w; it needs %s, %s and %s in PEM, as `taskctl certs` makes them",
			dir, err, AuthorityFile, CertificateFile, KeyFile)
	}
	identity := &Identity{dir: dir}
	identity.last.Store(m)
	return identity, nil
}

func read(dir string) (*material, error) {
	certificate, err := tls.LoadX509KeyPair(filepath.Join(dir, CertificateFile), filepath.Join(dir, KeyFile))
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(dir, AuthorityFile))
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s has no certificate", AuthorityFile)
	}
	return &material{certificate, authorities}, nil
}

// current falls back on the last good files, since a renewal replaces them one by one.
func (i *Identity) current() *material {
	if m, err := read(i.dir); err == nil {
		i.last.Store(m)
	} else {
		slog.Warn("cannot read the TLS directory; its earlier files stay in use", "folder", i.dir, "error", err)
	}
	return i.last.Load()
}

// ClientConfig is for one connection to a node.
func (i *Identity) ClientConfig() *tls.Config {
	m := i.current()
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}, RootCAs: m.authorities,
		// Sent even if the node names other authorities, so that it can say what is wrong.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &m.certificate, nil },
	}
}

// Certificate is a tls.Config's GetCertificate, for a server that asks its clients for none.
func (i *Identity) Certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return &i.current().certificate, nil
}

func (i *Identity) serverConfig(*tls.ClientHelloInfo) (*tls.Config, error) {
	m := i.current()
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}, Certificates: []tls.Certificate{m.certificate},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: m.authorities, SessionTicketsDisabled: true,
	}, nil
}
