package fetcher

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"

	"tasklet/runtime"
	"tasklet/runtime/stall"
)

const maxRedirects = 10

// secrets matches the credentials of a URL, and its query with all that follows.
var secrets = regexp.MustCompile(`[^/\s"]*@|\?.*`)

// source is a file being read from where its URI says. Reading fails if it
// stalls or is too large, and at the end if its checksum is wrong.
type source struct {
	body io.Reader
	// size is -1 where it is not known.
	size int64
	mode fs.FileMode

	ctx   context.Context
	stall *stall.Watch
}

func (f *Fetcher) open(ctx context.Context, user runtime.Account, r request) (*source, error) {
	s := &source{mode: plainMode}
	s.ctx, s.stall = stall.New(ctx, f.options.StallTimeout, "--fetch-stall-timeout")
	err := s.stall.Open(func() error {
		if r.remote != nil {
			return s.openRemote(f.client, r.remote)
		}
		return s.openLocal(user, r.local)
	})
	if err == nil && s.size > f.options.MaxBytes {
		err = errTooLarge(f.options.MaxBytes)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.body = &metered{ctx: s.ctx, from: s.body, budget: newBudget(f.options.MaxBytes)}
	if r.sum != "" {
		s.body = &verified{from: s.body, hash: sha256.New(), want: r.sum}
	}
	return s, nil
}

func (s *source) Read(p []byte) (int, error) { return s.stall.Read(s.body, p) }

// Close closes the connection or the file.
func (s *source) Close() { s.stall.Close() }

func newClient() *http.Client {
	return &http.Client{
		// Some servers label a .tar.gz as gzip-encoded; it must arrive as it is.
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true, DisableKeepAlives: true},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			next.Header.Del("Referer") // It has the query.
			if len(earlier) > maxRedirects {
				return fmt.Errorf("more than %d redirects", maxRedirects)
			}
			return nil
		},
	}
}

func (s *source) openRemote(client *http.Client, from *url.URL) error {
	get, err := http.NewRequestWithContext(s.ctx, http.MethodGet, from.String(), nil)
	if err != nil {
		return withoutSecrets(err)
	}
	response, err := client.Do(get)
	if err != nil {
		client.CloseIdleConnections() // Or a handshake would outlive its request.
		return withoutSecrets(err)
	}
	context.AfterFunc(s.ctx, func() { response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	s.body, s.size = response.Body, response.ContentLength
	return nil
}

// withoutSecrets drops the URL that net/http adds, and cleans any that a redirect named.
func withoutSecrets(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	return errors.New(secrets.ReplaceAllString(err.Error(), ""))
}

// openLocal reads in a goroutine that can be left behind, since a call to a
// dead network file system cannot be interrupted.
func (s *source) openLocal(user runtime.Account, path string) error {
	reader, writer := io.Pipe()
	context.AfterFunc(s.ctx, func() { reader.Close() })
	opened, failed := make(chan fs.FileInfo, 1), make(chan error, 1)
	go func() {
		file, err := user.Open(path)
		if err != nil {
			failed <- err
			return
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			failed <- cmp.Or(err, errors.New("not a regular file; to fetch a folder, make an archive of it"))
			return
		}
		opened <- info
		_, err = io.Copy(writer, file)
		writer.CloseWithError(err)
	}()
	select {
	case info := <-opened:
		s.body, s.size, s.mode = reader, info.Size(), info.Mode()
		return nil
	case err := <-failed:
		return err
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

// verified turns the end of a file into an error if its checksum is wrong.
type verified struct {
	from io.Reader
	hash hash.Hash
	want string
}

func (v *verified) Read(p []byte) (int, error) {
	n, err := v.from.Read(p)
	v.hash.Write(p[:n])
	if errors.Is(err, io.EOF) {
		if got := hex.EncodeToString(v.hash.Sum(nil)); got != v.want {
			return n, fmt.Errorf("its SHA-256 is %s, not %s", got, v.want)
		}
	}
	return n, err
}
