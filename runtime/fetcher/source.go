package fetcher

import (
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

	"tasklet/runtime"
	"tasklet/runtime/membudget"
	"tasklet/runtime/progresstimeout"
	"tasklet/runtime/redact"
)

const maxRedirects = 10

// source is a file being read from where its URI says. Reading fails if it
// stalls or is too large, and at the end if its checksum is wrong.
type source struct {
	body io.Reader
	// size is -1 where it is not known.
	size int64
	mode fs.FileMode

	ctx      context.Context
	watchdog *progresstimeout.Watchdog
	// release gives up the source's place among the node's downloads.
	release func()
}

func (f *Fetcher) open(ctx context.Context, user runtime.Account, r request) (*source, error) {
	release, err := membudget.Download(ctx, r.host())
	if err != nil {
		return nil, err
	}
	s := &source{mode: plainMode, release: release}
	s.ctx, s.watchdog = progresstimeout.New(ctx, f.options.StallTimeout, "--fetch-stall-timeout")
	err = s.watchdog.Open(func() error {
		if r.remote != nil {
			return redact.Error(s.openRemote(f.client, r.remote), r.secrets()...)
		}
		if r.NoLinks {
			return s.openLocal(withoutLinks{user}, r.local)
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
	s.body = &budgetReader{ctx: s.ctx, from: s.body, budget: newBudget(f.options.MaxBytes)}
	if r.sum != "" {
		s.body = &verified{from: s.body, hash: sha256.New(), want: r.sum}
	}
	return s, nil
}

func (s *source) Read(p []byte) (int, error) { return s.watchdog.Read(s.body, p) }

// Close closes the connection or the file.
func (s *source) Close() {
	s.watchdog.Close()
	s.release()
}

func newClient() *http.Client {
	// HTTP/2 would buffer up to 4 MiB for each download.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Client{
		// Some servers label a .tar.gz as gzip-encoded; it must arrive as it is.
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableCompression: true, DisableKeepAlives: true,
			MaxResponseHeaderBytes: membudget.MaxHeaderBytes, Protocols: &protocols,
		},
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
		return withoutURL(err)
	}
	response, err := client.Do(get)
	if err != nil {
		client.CloseIdleConnections() // Or a handshake would outlive its request.
		return withoutURL(err)
	}
	// Closing the source ends its context, and so does a stall.
	context.AfterFunc(s.ctx, func() { response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	response.Header = nil // It can be large, and the response is kept for as long as its body is read.
	s.body = response.Body
	s.size = response.ContentLength
	return nil
}

// withoutURL drops the URL that net/http adds, which after a redirect is not the task's.
func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

// openLocal reads in a goroutine that can be left behind, since a call to a
// dead network file system cannot be interrupted.
func (s *source) openLocal(user runtime.Account, path string) error {
	reader, writer := io.Pipe()
	context.AfterFunc(s.ctx, func() { reader.Close() })
	opened := make(chan fs.FileInfo, 1)
	failed := make(chan error, 1)
	go func() {
		file, err := user.Open(path)
		if err != nil {
			failed <- err
			return
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			failed <- err
			return
		}
		if !info.Mode().IsRegular() {
			failed <- errors.New("not a regular file; to fetch a directory, make an archive of it")
			return
		}
		opened <- info
		_, err = io.Copy(writer, file)
		writer.CloseWithError(err)
	}()
	select {
	case info := <-opened:
		s.body = reader
		s.size = info.Size()
		s.mode = info.Mode()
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
