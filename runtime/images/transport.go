package images

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"tasklet/runtime/membudget"
	"tasklet/runtime/progresstimeout"
)

// replyLimit bounds a reply whose size no descriptor gives.
type replyLimit struct {
	what  string
	bytes int64
}

var (
	tokenLimit    = replyLimit{"the token service's reply", 256 << 10}
	manifestLimit = replyLimit{"the manifest", maxDocumentBytes}
)

// limitedReplies fails the reading of a reply that is over its limit.
type limitedReplies struct {
	next  http.RoundTripper
	limit replyLimit
}

func (l limitedReplies) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(req)
	if err == nil {
		response.Body = &limitedBody{ReadCloser: response.Body, limit: l.limit}
	}
	return response, err
}

type limitedBody struct {
	io.ReadCloser
	limit replyLimit
	read  int64
}

func (b *limitedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.read += int64(n)
	if b.read > b.limit.bytes {
		return 0, fmt.Errorf("%s is over the limit of %s", b.limit.what, units.BytesSize(float64(b.limit.bytes)))
	}
	return n, err
}

// unknownLengthAllowance is how many times slower a reply may be that does not give its length, and so
// may be small.
const unknownLengthAllowance = 64

// transport carries every request of a pull. It fails one that stalls, while a
// slow download may take as long as it needs.
type transport struct {
	next         http.RoundTripper
	stallTimeout time.Duration
}

func (t transport) RoundTrip(original *http.Request) (*http.Response, error) {
	release, err := membudget.Download(original.Context(), original.URL.Host)
	if err != nil {
		return nil, err
	}
	ctx, watchdog := progresstimeout.New(original.Context(), t.stallTimeout, "--pull-stall-timeout")
	context.AfterFunc(ctx, release)

	req := original.Clone(ctx)
	req.Header.Del("Referer") // It has the signed query of the redirect before.
	var response *http.Response
	if err := watchdog.Open(func() (err error) {
		response, err = t.next.RoundTrip(req)
		return err
	}); err != nil {
		watchdog.Close()
		return nil, err
	}
	// A small reply cannot be asked for more bytes than it has, but it must not take for ever either.
	wanted := int64(minBytesPerSecond * t.stallTimeout.Seconds())
	if response.ContentLength > 0 {
		wanted = min(wanted, response.ContentLength/10+1)
	} else {
		wanted /= unknownLengthAllowance
	}
	watchdog.Expect(wanted)
	response.Request = original
	response.Body = watchedBody{response.Body, watchdog}
	if err := checkEncoding(response); err != nil {
		response.Body.Close()
		return nil, err
	}
	dropEchoes(response)
	return response, nil
}

// checkEncoding refuses what decodeBody does not undo.
func checkEncoding(response *http.Response) error {
	encoding := strings.ToLower(response.Header.Get("Content-Encoding"))
	if !slices.Contains([]string{"", "identity", "gzip"}, encoding) {
		return fmt.Errorf("the reply has the Content-Encoding %.40q, which was not accepted", encoding)
	}
	return nil
}

// dropEchoes removes the parts of a reply that could repeat a secret which the
// pull does not know as one: a store may quote the signature that it refuses.
func dropEchoes(response *http.Response) {
	response.Status = fmt.Sprint(response.StatusCode, " ", http.StatusText(response.StatusCode))
	if isRedirected := response.Request.Response != nil; isRedirected && response.StatusCode >= http.StatusMultipleChoices {
		response.Body.Close()
		response.Body = http.NoBody
		response.ContentLength = 0
	}
}

type watchedBody struct {
	body     io.ReadCloser
	watchdog *progresstimeout.Watchdog
}

func (b watchedBody) Read(p []byte) (int, error) { return b.watchdog.Read(b.body, p) }

func (b watchedBody) Close() error {
	defer b.watchdog.Close()
	return b.body.Close()
}
