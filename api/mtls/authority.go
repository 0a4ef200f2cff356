package mtls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/atomicwriter"
)

const (
	authorityKeyFile = "ca.key"
	authorityLife    = 10 * 365 * 24 * time.Hour
	// clockSlack lets a host whose clock is behind accept a new certificate.
	clockSlack = time.Hour
)

// Authority signs identities.
type Authority struct{ signer tls.Certificate }

// OpenAuthority reads the authority in dir, or makes one if none is there.
func OpenAuthority(dir string) (*Authority, error) {
	certificatePath := filepath.Join(dir, AuthorityFile)
	keyPath := filepath.Join(dir, authorityKeyFile)
	if absent(certificatePath) && absent(keyPath) {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "tasklet CA " + rand.Text()[:8]}, KeyUsage: x509.KeyUsageCertSign,
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		}
		if err := create(template, authorityLife, nil, certificatePath, keyPath); err != nil {
			return nil, err
		}
	}
	signer, err := tls.LoadX509KeyPair(certificatePath, keyPath)
	if err != nil {
		return nil, fmt.Errorf("cannot use the CA in %s: %w; restore %s and %s, or name another directory", dir, err, AuthorityFile, authorityKeyFile)
	}
	return &Authority{signer}, nil
}

func absent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// IssueServer writes an identity for host names or addresses. It cannot act as a
// client, so one node's key opens no other node.
func (a *Authority) IssueServer(dir string, life time.Duration, hosts ...string) error {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "tasklet server"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.issue(dir, life, template)
}

// IssueClient writes an identity for every node that trusts a. A node's policy knows it by its name.
func (a *Authority) IssueClient(dir string, life time.Duration, name string) error {
	return a.issue(dir, life, &x509.Certificate{Subject: pkix.Name{CommonName: name}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
}

func (a *Authority) issue(dir string, life time.Duration, template *x509.Certificate) error {
	if end := a.signer.Leaf.NotAfter; time.Now().Add(life).After(end) {
		return fmt.Errorf("the CA expires on %s, before the certificate would; ask for a shorter life, or make a new CA", end.Format(time.DateOnly))
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	if err := create(template, life, &a.signer, filepath.Join(dir, CertificateFile), filepath.Join(dir, KeyFile)); err != nil {
		return err
	}
	return writePEM(filepath.Join(dir, AuthorityFile), "CERTIFICATE", a.signer.Leaf.Raw, 0o644)
}

// create makes a key and its certificate, which signs itself if signer is nil.
func create(template *x509.Certificate, life time.Duration, signer *tls.Certificate, certificatePath, keyPath string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-clockSlack)
	template.NotAfter = time.Now().Add(life)
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := writePEM(keyPath, "PRIVATE KEY", private, 0o600); err != nil {
		return err
	}
	return writePEM(certificatePath, "CERTIFICATE", certificate, 0o644)
}

func writePEM(path, kind string, der []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), mode)
}
