package images

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
)

// endpoint is a registry or one of its mirrors, for the time of one pull. containerd's client is not
// used: it asks only for ranges that run to a blob's end, and tries every mirror again for each request.
type endpoint struct {
	registryHost
	isMirror bool
	// registry and repository are the parts of the image's name.
	registry, repository string
	// newAuthorizer makes one that has no token yet.
	newAuthorizer func() *hostAuthorizer

	authorizer            atomic.Pointer[hostAuthorizer]
	hasAnswered, isSilent atomic.Bool
}

// refusal is a reply whose status is no success.
type refusal struct {
	status     int
	text       string
	retryAfter time.Duration
}

func (r refusal) Error() string { return r.text }

// statusOf is zero if err is not the answer of a registry or its token service.
func statusOf(err error) int {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused.status
	}
	refused, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	return refused.StatusCode
}

// request asks for a path in the repository, and answers a challenge. A reply that it returns is a success.
func (e *endpoint) request(ctx context.Context, method, suffix string, header http.Header) (*http.Response, error) {
	address := url.URL{Scheme: e.Scheme, Host: e.Host, Path: path.Join("/", e.Path, e.repository, suffix)}
	if e.repository == "" {
		address.Path += "/"
	} else {
		ctx = docker.WithScope(ctx, "repository:"+e.repository+":pull")
	}
	if !sameHost(e.Host, e.registry) {
		address.RawQuery = url.Values{"ns": {e.registry}}.Encode() // This tells a mirror which registry is meant.
	}
	// Each of the registry and a store that it redirects to may have a challenge, and a token may expire.
	const mostChallenges = 3
	for challenges := 0; ; challenges++ {
		authorizer := e.authorizer.Load()
		response, err := e.send(ctx, authorizer, method, address.String(), header)
		if err != nil {
			return nil, err
		}
		e.hasAnswered.Store(true)
		if response.StatusCode < http.StatusMultipleChoices {
			return response, decodeBody(response)
		}
		refused := refusalOf(response)
		wasAuthorized := response.Request.Header.Get("Authorization") != ""
		// Credentials that were new for this request are not tried again: that could lock the account.
		if refused.status != http.StatusUnauthorized || challenges == mostChallenges || wasAuthorized && challenges > 0 {
			return nil, refused
		}
		if wasAuthorized {
			authorizer = e.newAuthorizer() // The old one would send the same token again.
		}
		if err := authorizer.AddResponses(ctx, []*http.Response{response}); errdefs.IsNotImplemented(err) {
			return nil, refused
		} else if err != nil {
			return nil, fmt.Errorf("%w: %w", refused, err)
		}
		e.authorizer.Store(authorizer)
	}
}

func (e *endpoint) send(ctx context.Context, authorizer *hostAuthorizer, method, address string, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", "tasklet")
	req.Header.Set("Accept-Encoding", "identity")
	maps.Copy(req.Header, e.Header)
	maps.Copy(req.Header, header)
	authorize := func(req *http.Request, via []*http.Request) error {
		const mostRedirects = 10
		if len(via) == mostRedirects {
			return fmt.Errorf("it redirects more than %d times", mostRedirects)
		}
		err := authorizer.Authorize(ctx, req)
		if err != nil {
			// The library remembers a failure to get a token, and would never ask again.
			e.authorizer.CompareAndSwap(authorizer, e.newAuthorizer())
		}
		return err
	}
	if err := authorize(req, nil); err != nil {
		return nil, err
	}
	return (&http.Client{Transport: e.Client.Transport, CheckRedirect: authorize}).Do(req)
}

// decodeBody undoes the gzip that some stores declare whatever was accepted.
func decodeBody(response *http.Response) error {
	if !strings.EqualFold(response.Header.Get("Content-Encoding"), "gzip") {
		return nil
	}
	response.ContentLength = -1
	if response.Request.Method == http.MethodHead {
		return nil
	}
	plain, err := gzip.NewReader(response.Body)
	if err != nil {
		return errors.Join(err, response.Body.Close())
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{plain, response.Body}
	return nil
}

// refusalOf closes the reply's body.
func refusalOf(response *http.Response) refusal {
	defer response.Body.Close()
	refused := refusal{status: response.StatusCode}
	refused.text = fmt.Sprintf("%s %q: %s", response.Request.Method, response.Request.URL, response.Status)
	var reasons docker.Errors
	if body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)); json.Unmarshal(body, &reasons) == nil && len(reasons) > 0 {
		refused.text += ": " + reasons[0].Error()
	}
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		refused.retryAfter = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(after); err == nil {
		refused.retryAfter = time.Until(date)
	}
	return refused
}
