package images

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"tasklet/runtime"
	"tasklet/runtime/redact"
)

// Pull asks the registry what a name stands for now, and downloads the layers
// that the store lacks. What a pull that fails has got is kept for the next.
// progress may be nil. The error has no credentials in it.
func (s *Store) Pull(ctx context.Context, ref string, credentials Credentials, progress Progress) (Image, error) {
	name, err := parseName(ref)
	if err != nil {
		return Image{}, err
	}
	if progress == nil {
		progress = func(Step) {}
	}
	secrets := secretsOf(credentials)
	image, err := pull{Store: s, name: name, secrets: secrets, progress: progress}.run(ctx, credentials)
	if err != nil {
		// This comes here too, since a node may be set to collect no garbage.
		s.ExpirePartial(time.Now().Add(-PartialLifetime))
		return image, fmt.Errorf("cannot pull %s: %w", name, s.withRemedy(secrets.redact(err), reference.Domain(name)))
	}
	return image, nil
}

// CheckLogin asks a registry whether it accepts credentials. The error has none of them in it.
func (s *Store) CheckLogin(ctx context.Context, registry string, credentials Credentials) error {
	if name, err := parseName(registry + "/a"); err != nil || reference.Domain(name) != registry {
		return runtime.Refuse("%.200q is not a registry; write its HOST[:PORT], as in an image's name", redact.ImageName(registry))
	}
	secrets := secretsOf(credentials)
	r, err := s.openRepository(ctx, registry, "", credentials, secrets)
	if err != nil {
		return err
	}
	defer r.close()
	response, err := r.endpoints[len(r.endpoints)-1].request(ctx, http.MethodGet, "", nil)
	switch {
	case err == nil:
		return response.Body.Close()
	case denied(err):
		return runtime.Refuse("%s refuses the login (%w); check the user and the password", registry, secrets.redact(err))
	case statusOf(err) == http.StatusNotFound:
		return runtime.Refuse("%s is no registry (%w); check its name", registry, secrets.redact(err))
	}
	return fmt.Errorf("cannot log in to %s: %w", registry, s.withRemedy(secrets.redact(err), registry))
}

func (s *Store) withRemedy(err error, registry string) error {
	hostsPath := filepath.Join(s.config.RegistryConfigDir, registry, hostsFile)
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, isNotTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case statusOf(err) == http.StatusNotFound:
		return fmt.Errorf("%w in the registry (%w); check the name and the tag", ErrNotFound, err)
	case denied(err):
		return fmt.Errorf("pull access denied (%w); check the name, and give credentials that may read it, as with `taskctl login %s`", err, registry)
	case isUntrusted:
		return fmt.Errorf(`%w; to trust its certificate, write ca = "FILE" in %s`, err, hostsPath)
	case isNotTLS, errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf(`%w; to allow plain HTTP, write server = "http://%s" in %s`, err, registry, hostsPath)
	}
	return err
}

func denied(err error) bool {
	return errors.Is(err, docker.ErrInvalidAuthorization) || statusOf(err) == http.StatusUnauthorized || statusOf(err) == http.StatusForbidden
}

// pull is one call of Pull.
type pull struct {
	*Store
	name     reference.Named
	secrets  *secrets
	progress Progress
}

func (p pull) run(ctx context.Context, credentials Credentials) (Image, error) {
	var checks sync.WaitGroup
	defer checks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	from, root, err := p.resolve(ctx, credentials)
	if denied(err) && !credentials.IsEmpty() {
		// A login that has expired must not close an image that is open to all.
		if open, openRoot, openErr := p.resolve(ctx, Credentials{}); openErr == nil {
			from, root, err = open, openRoot, nil
			credentials = Credentials{}
		}
	}
	if err != nil {
		return Image{}, err
	}
	defer from.close()

	var reader string
	if !credentials.IsEmpty() {
		reader = credentials.Framework
	}
	byDigest := p.name.Name() + "@" + root.Digest.String()
	names := []string{p.name.String(), byDigest}
	if known, release, err := p.findAndLease(byDigest, ""); err == nil {
		defer release()
		return p.add(known, names, reader)
	}
	if reader != "" {
		// Many log in only for a higher rate limit, and what they pull is not private.
		checks.Go(func() {
			if p.isOpenToAll(ctx, root) {
				reader = ""
			}
		})
	}
	return ingest{p.Store, from, p.progress}.run(ctx, root, names, func() string {
		checks.Wait()
		return reader
	})
}

// resolve returns a repository to close, unless it fails.
func (p pull) resolve(ctx context.Context, credentials Credentials) (from *repository, root ocispec.Descriptor, err error) {
	if from, err = p.openRepository(ctx, reference.Domain(p.name), reference.Path(p.name), credentials, p.secrets); err != nil {
		return nil, root, err
	}
	if root, err = from.resolve(ctx, p.name); err != nil {
		from.close()
	}
	return from, root, err
}

// isOpenToAll reports whether a framework without credentials would get the same image. In doubt
// it says no, and such a framework then asks the registry itself.
func (p pull) isOpenToAll(ctx context.Context, root ocispec.Descriptor) bool {
	ctx, cancel := context.WithTimeout(ctx, mirrorPatience)
	defer cancel()
	from, found, err := p.resolve(ctx, Credentials{})
	if err != nil {
		return false
	}
	from.close()
	return found.Digest == root.Digest
}
