package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	hosts "github.com/containerd/containerd/v2/core/remotes/docker/config"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"

	"tasklet/runtime"
	"tasklet/runtime/stall"
	"tasklet/runtime/textfile"
)

// Credentials open a registry. They are used for one pull, and never stored.
type Credentials struct {
	Username, Password string
	// IdentityToken is exchanged for an access token; BearerToken is one.
	IdentityToken, BearerToken string
	// Host, if set, is the only one that gets them. Otherwise mirrors do too.
	Host string
}

// Pull asks the registry what a name stands for now, and downloads the layers
// that the store lacks. Pulls that need the same layer download it once.
// progress may be nil.
func (s *Store) Pull(ctx context.Context, ref string, credentials Credentials, progress Progress) (Image, error) {
	name, err := parseName(ref)
	if err != nil {
		return Image{}, err
	}
	if progress == nil {
		progress = func(Step) {}
	}
	image, err := s.pull(ctx, name, credentials, progress)
	switch {
	case err == nil:
		return image, nil
	case errdefs.IsNotFound(err):
		err = fmt.Errorf("%w in the registry (%w); check the name and the tag", ErrNotFound, err)
	case denied(err):
		err = fmt.Errorf("%w; check the name, and give credentials that may read it", err)
	}
	return image, fmt.Errorf("cannot pull %s: %w", name, err)
}

func denied(err error) bool {
	answer, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	return errors.Is(err, docker.ErrInvalidAuthorization) || answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden
}

func (s *Store) pull(ctx context.Context, name reference.Named, credentials Credentials, progress Progress) (Image, error) {
	endpoints, err := s.endpoints(reference.Domain(name), credentials)
	if err != nil {
		return Image{}, err
	}
	resolver := docker.NewResolver(docker.ResolverOptions{
		Hosts:   func(string) ([]docker.RegistryHost, error) { return endpoints, nil },
		Headers: http.Header{"User-Agent": {"tasklet"}},
	})
	_, root, err := resolver.Resolve(ctx, name.String())
	if err != nil {
		return Image{}, err
	}
	if pinned, ok := name.(reference.Digested); ok && pinned.Digest() != root.Digest {
		return Image{}, fmt.Errorf("the registry answered with another digest, %.100q", root.Digest)
	}
	var source remotes.Fetcher
	if source, err = resolver.Fetcher(ctx, name.String()); err != nil {
		return Image{}, err
	}
	return ingest{s, source, progress}.run(ctx, root, namesOf(name, root))
}

func namesOf(name reference.Named, root ocispec.Descriptor) []string {
	return []string{name.String(), name.Name() + "@" + root.Digest.String()}
}

func logTo(out io.Writer) *logrus.Entry {
	return logrus.NewEntry(&logrus.Logger{
		Out: out, Level: logrus.ErrorLevel, Formatter: &logrus.TextFormatter{DisableTimestamp: true, DisableQuote: true},
	})
}

// endpoints lists a registry's mirrors, and then the registry.
func (s *Store) endpoints(registry string, credentials Credentials) ([]docker.RegistryHost, error) {
	dir, cleanUp, err := s.hostDir(registry)
	if err != nil {
		return nil, err
	}
	defer cleanUp()
	// The library only logs a file that it cannot read, and goes past the mirrors.
	var complaints strings.Builder
	endpoints, err := hosts.ConfigureHosts(log.WithLogger(context.Background(), logTo(&complaints)), hosts.HostOptions{
		HostDir: func(string) (string, error) { return dir, nil },
		Credentials: func(host string) (user, secret string, _ error) {
			if !credentials.fit(host) {
				return "", "", nil
			} else if credentials.Username == "" {
				return "", credentials.IdentityToken, nil
			}
			return credentials.Username, cmp.Or(credentials.Password, credentials.IdentityToken), nil
		},
	})(registry)
	if _, cause, _ := strings.Cut(complaints.String(), " error="); err == nil && complaints.Len() > 0 {
		err = errors.New(strings.TrimSpace(cause))
	}
	if err != nil {
		return nil, runtime.Refuse("correct the hosts.toml for %s in %s: %w", registry, s.config.RegistryConfigDir, err)
	}
	watched := map[*http.Client]bool{}
	for i, endpoint := range endpoints {
		if client := endpoint.Client; !watched[client] { // its authorizer has the same one
			watched[client], client.Transport = true, stallWatch{client.Transport, s.config.StallTimeout}
		}
		if credentials.BearerToken != "" && credentials.fit(endpoint.Host) {
			endpoints[i].Authorizer = bearer{host: endpoint.Host, token: credentials.BearerToken}
		}
	}
	return endpoints, nil
}

func (c Credentials) fit(host string) bool {
	isHub := func(host string) bool {
		return host == "docker.io" || host == "index.docker.io" || host == "registry-1.docker.io"
	}
	return c.Host == "" || c.Host == host || isHub(c.Host) && isHub(host)
}

// hostDir finds a registry's folder, if it has one. The library reads only plain
// UTF-8, so for a file saved otherwise it gets a folder with a converted one.
func (s *Store) hostDir(registry string) (dir string, cleanUp func(), err error) {
	const name = "hosts.toml"
	cleanUp = func() {}
	if s.config.RegistryConfigDir == "" {
		return "", cleanUp, nil
	}
	if dir, err = hosts.HostDirFromRoot(s.config.RegistryConfigDir)(registry); errdefs.IsNotFound(err) {
		return "", cleanUp, nil
	}
	raw, _ := os.ReadFile(filepath.Join(dir, name))
	if err != nil || len(raw) == 0 {
		return dir, cleanUp, err
	}
	text, err := textfile.Read(filepath.Join(dir, name))
	if err != nil || text == string(raw) {
		return dir, cleanUp, err
	}
	copied, err := s.workDir()
	if err != nil {
		return "", cleanUp, err
	}
	err = os.WriteFile(filepath.Join(copied, name), []byte(text), 0o600)
	certificates, _ := os.ReadDir(dir)
	for _, entry := range certificates {
		_ = os.Symlink(filepath.Join(dir, entry.Name()), filepath.Join(copied, entry.Name()))
	}
	return copied, func() { _ = os.RemoveAll(copied) }, err
}

// bearer sends a ready token to one host, and not where that redirects to.
type bearer struct{ host, token string }

func (b bearer) Authorize(_ context.Context, req *http.Request) error {
	if req.URL.Host == b.host {
		req.Header.Set("Authorization", "Bearer "+b.token)
	}
	return nil
}

func (bearer) AddResponses(context.Context, []*http.Response) error {
	return docker.ErrInvalidAuthorization
}

// stallWatch fails a request that stalls. A slow download may take as long as it needs.
type stallWatch struct {
	next    http.RoundTripper
	timeout time.Duration
}

func (w stallWatch) RoundTrip(req *http.Request) (response *http.Response, err error) {
	ctx, watch := stall.New(req.Context(), w.timeout, "--pull-stall-timeout")
	req = req.WithContext(ctx)
	req.Close = true // the client serves one pull, and must leave no connection
	if err := watch.Open(func() error {
		response, err = w.next.RoundTrip(req)
		return err
	}); err != nil {
		watch.Close()
		return nil, err
	}
	response.Body = watchedBody{response.Body, watch}
	return response, nil
}

type watchedBody struct {
	body  io.ReadCloser
	watch *stall.Watch
}

func (b watchedBody) Read(p []byte) (int, error) { return b.watch.Read(b.body, p) }

func (b watchedBody) Close() error {
	defer b.watch.Close()
	return b.body.Close()
}
