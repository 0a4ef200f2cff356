package membudget

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// MaxHeaderBytes bounds the header of an HTTP reply.
	MaxHeaderBytes = 64 << 10
	// maxDownloads bounds the connections, each of which has its buffers.
	maxDownloads = 384
	// maxDownloadsOfHost keeps one slow host from taking them all.
	maxDownloadsOfHost = 128
)

var downloads = semaphore.NewWeighted(maxDownloads)

// hostQueue exists while any download from its host is under way or waits.
type hostQueue struct {
	places *semaphore.Weighted
	users  int
}

var (
	hostsMu sync.Mutex
	hosts   = map[string]*hostQueue{}
)

// Download waits until one more connection to host may be open.
func Download(ctx context.Context, host string) (release func(), err error) {
	queue := join(host)
	releaseHost, err := acquire(ctx, queue.places, 1)
	if err != nil {
		leave(host)
		return nil, err
	}
	releaseNode, err := acquire(ctx, downloads, 1)
	if err != nil {
		releaseHost()
		leave(host)
		return nil, err
	}
	return sync.OnceFunc(func() {
		releaseNode()
		releaseHost()
		leave(host)
	}), nil
}

func join(host string) *hostQueue {
	hostsMu.Lock()
	defer hostsMu.Unlock()
	if hosts[host] == nil {
		hosts[host] = &hostQueue{places: semaphore.NewWeighted(maxDownloadsOfHost)}
	}
	hosts[host].users++
	return hosts[host]
}

func leave(host string) {
	hostsMu.Lock()
	defer hostsMu.Unlock()
	if hosts[host].users--; hosts[host].users == 0 {
		delete(hosts, host)
	}
}
