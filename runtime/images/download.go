package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"golang.org/x/sync/errgroup"

	"tasklet/runtime/crashpoint"
)

// connectionsPerBlob is how many pieces of one blob are downloaded at once. Registries and the lines
// to them often limit each connection.
const connectionsPerBlob = 8

// withBlob implements source. What has been downloaded stays for the next pull, unless it is the
// layer's content that is at fault.
func (r *repository) withBlob(ctx context.Context, job layerJob, use func(context.Context, *spool) error) error {
	path, err := r.store.beginPartial(job, r.origin())
	if err != nil {
		return err
	}
	for {
		blob, err := openSpool(path, job.blob.Size)
		if err != nil {
			return err
		}
		isResumed := blob.present() > 0
		d := &download{repository: r, job: job, blob: blob}
		isCutShort, err := d.beside(ctx, use)
		_ = blob.file.Close()
		if isCutShort {
			return err
		}
		// A power loss may have torn what an earlier pull left. The second round begins from nothing.
		if removeErr := os.Remove(path); removeErr != nil || err == nil || !isResumed || errors.Is(err, ErrNoRoom) {
			return err
		}
	}
}

// download fills the spool of one blob.
type download struct {
	*repository
	job  layerJob
	blob *spool
	// helpers download more pieces, once the registry has shown that it serves ranges.
	helpers errgroup.Group
}

// beside runs the download and use at once. isCutShort is true if it was the download that failed,
// or the caller who left.
func (d *download) beside(ctx context.Context, use func(context.Context, *spool) error) (isCutShort bool, err error) {
	both, cancel := context.WithCancel(ctx)
	defer cancel()
	failure := make(chan error, 1)
	go func() {
		defer close(failure)
		if err := d.run(both); err != nil && both.Err() == nil {
			failure <- err
			cancel()
		}
	}()
	useErr := use(both, d.blob)
	cancel()
	if err := <-failure; err != nil {
		return true, err
	}
	return useErr != nil && ctx.Err() != nil, useErr
}

// run is the one goroutine that tries again after a failure. A helper that fails leaves its piece to
// it, so a bad line or a registry that limits connections soon has only one.
func (d *download) run(ctx context.Context) error {
	defer crashpoint.Around(crashpoint.Download)()
	if err := d.store.checkRoom(d.blob.size - d.blob.present()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	d.helpers.SetLimit(connectionsPerBlob - 1)
	defer func() {
		cancel()
		_ = d.helpers.Wait()
	}()
	retry := retrier{most: downloadRetries}
	for {
		if err := d.blob.awaitWork(ctx); err != nil {
			return err
		}
		before := d.blob.present()
		if before == d.blob.size {
			d.job.report(Unpacking, before)
			return nil
		}
		began := time.Now()
		_, err := d.fetchNext(ctx)
		if isProgress(d.blob.present()-before, d.blob.size, time.Since(began)) {
			retry.reset()
		}
		if err != nil && !retry.again(ctx, err) {
			return err
		}
	}
}

func (d *download) addHelpers(ctx context.Context) {
	for range min(connectionsPerBlob, len(d.blob.pieces)) - 1 {
		d.helpers.TryGo(func() error {
			for {
				if found, err := d.fetchNext(ctx); !found || err != nil {
					return err
				}
			}
		})
	}
}

// fetchNext downloads one piece, if any is wanted.
func (d *download) fetchNext(ctx context.Context) (found bool, err error) {
	if err := d.connections.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer d.connections.Release(1)
	wanted, release := d.blob.claim()
	if wanted == nil {
		return false, nil
	}
	defer release()
	return true, d.firstThatServes(ctx, docker.HostCapabilityPull, func(attempt context.Context, host *endpoint) error {
		from, to := d.blob.missing(wanted)
		response, err := d.request(attempt, host, from, to)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		sentFrom, sentTo, err := rangeOf(response, d.blob.size)
		switch {
		case err != nil:
			return err
		case sentFrom > from || sentTo <= from:
			return fmt.Errorf("the registry sent bytes %d to %d of %s when asked for %d to %d", sentFrom, sentTo, d.job.blob.Digest, from, to)
		case response.StatusCode == http.StatusPartialContent && sentTo <= to:
			d.addHelpers(ctx)
		}
		return d.receive(response.Body, sentFrom, sentTo)
	})
}

// request asks for a part of the blob, or for all of it if the host refuses ranges.
func (d *download) request(ctx context.Context, host *endpoint, from, to int64) (*http.Response, error) {
	path := "blobs/" + d.job.blob.Digest.String()
	if to-from < d.blob.size {
		response, err := host.request(ctx, http.MethodGet, path, http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", from, to-1)}})
		if !slices.Contains([]int{http.StatusBadRequest, http.StatusRequestedRangeNotSatisfiable, http.StatusNotImplemented}, statusOf(err)) {
			return response, err
		}
	}
	return host.request(ctx, http.MethodGet, path, nil)
}

// rangeOf says which part of a blob a reply has. A registry may send more than it was asked for.
func rangeOf(response *http.Response, size int64) (from, to int64, err error) {
	text := response.Header.Get("Content-Range")
	if text == "" && response.StatusCode != http.StatusPartialContent {
		if response.ContentLength >= 0 && response.ContentLength != size {
			return 0, 0, fmt.Errorf("a layer of %d bytes came as %d, and so does not match its digest; the source is damaged", size, response.ContentLength)
		}
		return 0, size, nil
	}
	var last int64
	if _, err := fmt.Sscanf(text, "bytes %d-%d/", &from, &last); err != nil || from < 0 || last < from {
		return 0, 0, fmt.Errorf("the registry sent a part with the malformed Content-Range %.80q", text)
	}
	return from, min(last, size-1) + 1, nil
}

func (d *download) receive(body io.Reader, from, to int64) error {
	buffer := make([]byte, min(copyBufferBytes, to-from))
	for from < to {
		n, readErr := body.Read(buffer[:min(int64(len(buffer)), to-from)])
		if err := d.store.checkRoom(0); err != nil {
			return err
		}
		if err := d.blob.store(buffer[:n], from); err != nil {
			return err
		}
		from += int64(n)
		d.job.report(Downloading, d.blob.present())
		if readErr != nil && from < to {
			return brokenReply{readErr}
		}
	}
	return nil
}
