package images

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/semaphore"

	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/dockerconfig"
)

// connectionsPerPull bounds the downloads of all of an image's layers together.
const connectionsPerPull = 16

var acceptManifests = http.Header{"Accept": {strings.Join([]string{
	images.MediaTypeDockerSchema2Manifest, images.MediaTypeDockerSchema2ManifestList, ocispec.MediaTypeImageManifest, ocispec.MediaTypeImageIndex, "*/*",
}, ", ")}}

// repository is where one pull gets its image: a registry with its mirrors, as one client sees them.
type repository struct {
	store       *Store
	registry    string
	endpoints   []*endpoint
	connections *semaphore.Weighted
}

// openRepository gives the credentials to the host that they are for, and to each other host those
// that the node has for it. It adds all that will be sent to secrets.
func (s *Store) openRepository(ctx context.Context, registry, path string, given Credentials, secrets *secrets) (*repository, error) {
	hosts, err := s.readHosts(registry)
	if err != nil {
		return nil, runtime.Refuse("correct the hosts.toml for %s in %s: %w", registry, s.config.RegistryConfigDir, err)
	}
	logins, err := dockerconfig.Read(s.config.DockerConfigDir)
	if err != nil {
		return nil, runtime.Refuse("%w", err)
	}
	r := &repository{store: s, registry: registry, connections: semaphore.NewWeighted(connectionsPerPull)}
	for i, host := range hosts {
		credentials := given
		if given.IsEmpty() || !sameHost(host.Host, cmp.Or(given.Host, registry)) {
			if credentials, err = logins.Find(ctx, host.Host+"/"+path); err != nil {
				return nil, err
			}
		}
		secrets.addCredentials(credentials)
		secrets.addHeader(host.Header)
		host.Client = &http.Client{Transport: transport{host.Client.Transport, s.config.StallTimeout}}
		e := &endpoint{registryHost: host, isMirror: i < len(hosts)-1, registry: registry, repository: path}
		e.newAuthorizer = func() *hostAuthorizer {
			return newHostAuthorizer(host.RegistryHost, host.plainHTTP, credentials, secrets)
		}
		e.authorizer.Store(e.newAuthorizer())
		e.isSilent.Store(e.isMirror && s.silentMirrors.has(host.Host))
		r.endpoints = append(r.endpoints, e)
	}
	return r, nil
}

// close ends the connections that the pull has kept open between its requests.
func (r *repository) close() {
	for _, host := range r.endpoints {
		host.pool.CloseIdleConnections()
	}
}

// origin implements source.
func (r *repository) origin() string { return r.registry }

// resolve finds the manifest or index that a name stands for.
func (r *repository) resolve(ctx context.Context, name reference.Named) (root ocispec.Descriptor, err error) {
	need := docker.HostCapabilityPull
	var object string
	var pinned digest.Digest
	if digested, ok := name.(reference.Digested); ok {
		pinned = digested.Digest()
		object = pinned.String()
	} else if tagged, ok := name.(reference.Tagged); ok {
		need |= docker.HostCapabilityResolve
		object = tagged.Tag()
	}
	err = retrying(ctx, resolveRetries, func() error {
		return r.firstThatServes(ctx, need, func(ctx context.Context, host *endpoint) (err error) {
			root, err = host.describe(ctx, "manifests/"+object, pinned)
			return err
		})
	})
	return root, err
}

// describe asks with HEAD, which Docker Hub does not count as a pull. It uses GET for a registry that
// does not answer that well, and for the reason of a refusal, which only a body can give.
func (e *endpoint) describe(ctx context.Context, path string, pinned digest.Digest) (ocispec.Descriptor, error) {
	response, err := e.request(ctx, http.MethodHead, path, acceptManifests)
	if err == nil {
		_ = response.Body.Close()
		found := cmp.Or(pinned, digest.Digest(response.Header.Get("Docker-Content-Digest")))
		if found.Validate() == nil && response.ContentLength > 0 {
			return ocispec.Descriptor{MediaType: response.Header.Get("Content-Type"), Digest: found, Size: response.ContentLength}, nil
		}
	} else if !slices.Contains([]int{http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusNotImplemented}, statusOf(err)) {
		return ocispec.Descriptor{}, err
	}
	if response, err = e.request(ctx, http.MethodGet, path, acceptManifests); err != nil {
		return ocispec.Descriptor{}, err
	}
	defer response.Body.Close()
	digester := digest.Canonical.Digester()
	size, err := io.Copy(digester.Hash(), &limitedBody{ReadCloser: response.Body, limit: manifestLimit})
	return ocispec.Descriptor{MediaType: response.Header.Get("Content-Type"), Digest: cmp.Or(pinned, digester.Digest()), Size: size}, err
}

// openDocument implements documentSource. A large document waits in a file for its turn to be decoded.
func (r *repository) openDocument(ctx context.Context, desc ocispec.Descriptor, isManifest bool) (document io.ReadCloser, err error) {
	defer crashpoint.Around(crashpoint.Download)()
	path := "blobs/" + desc.Digest.String()
	var header http.Header
	if isManifest {
		path = "manifests/" + desc.Digest.String()
		header = acceptManifests
	}
	err = retrying(ctx, downloadRetries, func() error {
		return r.firstThatServes(ctx, docker.HostCapabilityPull, func(ctx context.Context, host *endpoint) error {
			response, err := host.request(ctx, http.MethodGet, path, header)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			// One byte past the promised size is enough to tell that it is too long.
			document, err = r.keep(io.LimitReader(response.Body, desc.Size+1), desc.Size)
			return err
		})
	})
	return document, err
}

func (r *repository) keep(body io.Reader, size int64) (io.ReadCloser, error) {
	if size <= usualDocumentBytes {
		text, err := io.ReadAll(body)
		if err != nil {
			return nil, brokenReply{err}
		}
		return io.NopCloser(bytes.NewReader(text)), nil
	}
	if err := r.store.makeDirs(); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(r.store.tmpDir(), "")
	if err != nil {
		return nil, err
	}
	length, err := io.Copy(file, body)
	kept := spooled{io.NopCloser(io.NewSectionReader(file, 0, length)), file}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot download a document: %w", err), kept.Close())
	}
	return kept, nil
}
