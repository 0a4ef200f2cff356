package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/core/remotes/docker"

	"tasklet/runtime"
	"tasklet/runtime/redact"
)

// Credentials open a registry.
type Credentials = runtime.Credentials

// loginOf is in the form that the library asks for.
func loginOf(c Credentials) (user, secret string) {
	if c.Username == "" {
		return "", c.IdentityToken
	}
	return c.Username, cmp.Or(c.Password, c.IdentityToken)
}

// sameHost compares hosts as they are written in URLs and in images' names.
func sameHost(a, b string) bool {
	plain := func(host string) string {
		host = strings.TrimSuffix(strings.ToLower(host), ":443")
		if host == "index.docker.io" || host == "registry-1.docker.io" {
			return "docker.io"
		}
		return host
	}
	return plain(a) == plain(b)
}

// hostAuthorizer is the authorizer of one registry or mirror. It keeps that host's credentials, and
// its headers from hosts.toml, from wherever the host redirects to. net/http alone would pass them
// to other ports, to subdomains and to plain HTTP.
type hostAuthorizer struct {
	host string
	// plainHTTP is true if hosts.toml allows that.
	plainHTTP bool
	header    http.Header
	// own has the credentials. anonymous answers any other host that asks for a token.
	own, anonymous docker.Authorizer
	secrets        *secrets
}

func newHostAuthorizer(endpoint docker.RegistryHost, plainHTTP bool, credentials Credentials, secrets *secrets) *hostAuthorizer {
	a := &hostAuthorizer{host: endpoint.Host, plainHTTP: plainHTTP, header: endpoint.Header, secrets: secrets}
	tokens := limitedReplies{next: endpoint.Client.Transport, limit: tokenLimit}
	a.anonymous = docker.NewDockerAuthorizer(docker.WithAuthClient(&http.Client{Transport: tokens}))
	if credentials.BearerToken != "" {
		a.own = bearer(credentials.BearerToken)
		return a
	}
	user, secret := loginOf(credentials)
	login := func(string) (string, string, error) { return user, secret, nil }
	client := &http.Client{Transport: tokenTransport{hostAuthorizer: a, hasLogin: secret != "", next: tokens}}
	a.own = docker.NewDockerAuthorizer(docker.WithAuthClient(client), docker.WithAuthCreds(login), docker.WithAuthHeader(a.header))
	return a
}

func (a *hostAuthorizer) isSecure(address *url.URL) bool {
	return address.Scheme == "https" || a.plainHTTP
}

func (a *hostAuthorizer) isOwn(address *url.URL) bool {
	return sameHost(address.Host, a.host) && a.isSecure(address)
}

func (a *hostAuthorizer) strip(header http.Header) {
	header.Del("Authorization")
	for name := range a.header {
		header.Del(name)
	}
}

// Authorize is called for each request, and again for each redirect.
func (a *hostAuthorizer) Authorize(ctx context.Context, req *http.Request) error {
	authorizer := a.own
	if !a.isOwn(req.URL) {
		a.strip(req.Header)
		authorizer = a.anonymous
	}
	err := authorizer.Authorize(ctx, req)
	a.secrets.addToken(req.Header.Get("Authorization"))
	return err
}

// AddResponses takes a 401's challenge, and gives it to the authorizer of the host that sent it.
func (a *hostAuthorizer) AddResponses(ctx context.Context, responses []*http.Response) error {
	if a.isOwn(responses[len(responses)-1].Request.URL) {
		return a.own.AddResponses(ctx, responses)
	}
	return a.anonymous.AddResponses(ctx, responses)
}

// tokenTransport lets credentials go to the token service that a registry names, and no further.
type tokenTransport struct {
	*hostAuthorizer
	hasLogin bool
	next     http.RoundTripper
}

func (a tokenTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	// Each redirect points to the response before it. The chain's first request is the one to the
	// token service.
	first := req
	for first.Response != nil {
		first = first.Response.Request
	}
	switch isService := sameHost(req.URL.Host, first.URL.Host); {
	case isService && a.isSecure(req.URL):
		return a.next.RoundTrip(req)
	case isService && a.hasLogin:
		return nil, fmt.Errorf("the token service of %s speaks plain HTTP, which would expose the credentials; have it use HTTPS", a.host)
	case req.Body != nil: // It is a form with the password.
		return nil, errors.New("the token service redirects to another host, which gets no credentials; have the registry name that host as its realm")
	}
	req = req.Clone(req.Context())
	a.strip(req.Header)
	return a.next.RoundTrip(req)
}

// bearer sends a ready token.
type bearer string

func (b bearer) Authorize(_ context.Context, req *http.Request) error {
	req.Header.Set("Authorization", "Bearer "+string(b))
	return nil
}

func (bearer) AddResponses(context.Context, []*http.Response) error {
	return docker.ErrInvalidAuthorization
}

// secrets are what a pull has sent, and so what a server may echo in an error.
type secrets struct {
	mu    sync.Mutex
	given []string
	// tokens has the latest last.
	tokens []string
}

func secretsOf(c Credentials) *secrets {
	s := &secrets{}
	s.addCredentials(c)
	return s
}

func (s *secrets) addCredentials(c Credentials) {
	user, secret := loginOf(c)
	s.add(c.Password, c.IdentityToken, c.BearerToken, url.QueryEscape(secret), redact.BasicAuth(user, secret))
}

func (s *secrets) add(values ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.given = append(s.given, values...)
}

// addHeader takes the headers that hosts.toml gives a host.
func (s *secrets) addHeader(header http.Header) {
	for _, values := range header {
		for _, value := range values {
			s.add(withoutScheme(value))
		}
	}
}

// addToken takes an Authorization header. Only the latest are kept, since a
// registry decides how many there are.
func (s *secrets) addToken(authorization string) {
	const kept = 8
	token := withoutScheme(authorization)
	s.mu.Lock()
	defer s.mu.Unlock()
	if token == "" || slices.Contains(s.tokens, token) {
		return
	}
	if len(s.tokens) == kept {
		s.tokens = slices.Delete(s.tokens, 0, 1)
	}
	s.tokens = append(s.tokens, token)
}

// withoutScheme drops a first word such as "Bearer".
func withoutScheme(authorization string) string {
	return authorization[strings.Index(authorization, " ")+1:]
}

func (s *secrets) redact(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return redact.Error(err, slices.Concat(s.given, s.tokens)...)
}
