//go:build linux

package bench

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
	"tasklet/hack/bench/figures"
)

// largeImage has 500 MB in 5 layers of 1,000 files, and compresses to a little under half.
func largeImage(b *testing.B, withFolders bool) v1.Image {
	const layers, files, fileBytes = 5, 1000, 100_000
	random := rand.NewChaCha8([32]byte{})
	all := []v1.Layer{podbed.Base(b)}
	for layer := range layers {
		var content []registry.File
		if withFolders {
			content = append(content, registry.Dir(fmt.Sprint("data", layer)))
		}
		for file := range files {
			body := make([]byte, fileBytes)
			_, _ = random.Read(body)
			for i := range body {
				body[i] = 'a' + body[i]%8
			}
			content = append(content, registry.Text(fmt.Sprintf("data%d/%d", layer, file), string(body)))
		}
		all = append(all, registry.Layer(b, content))
	}
	return registry.Image(b, v1.Config{}, all...)
}

// A distant registry is so far away, and sends so much on each connection.
const (
	roundTrip                = 50 * time.Millisecond
	connectionBytesPerSecond = 10_000_000
)

// distant delays each reply by a round trip, and the first on a connection by two more for the
// handshakes of TCP and TLS.
func distant() registry.Hook {
	var connections sync.Map
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if _, isOpen := connections.LoadOrStore(r.RemoteAddr, true); !isOpen {
			time.Sleep(2 * roundTrip)
		}
		time.Sleep(roundTrip)
		next.ServeHTTP(&capped{ResponseWriter: w, due: time.Now()}, r)
	}
}

// capped sends no faster than connectionBytesPerSecond.
type capped struct {
	http.ResponseWriter
	due time.Time
}

func (c *capped) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		n, err = c.ResponseWriter.Write(data[written:min(written+64<<10, len(data))])
		written += n
		c.due = c.due.Add(time.Duration(n) * time.Second / connectionBytesPerSecond)
		time.Sleep(time.Until(c.due))
	}
	return written, err
}

func (d duel) pulls(images *registry.Registry) {
	b := d.ours.b
	d.ours.restart() // so that its peak of memory is that of the pulls
	d.ours.awaitRunning(0)
	debian := images.Push("python", registry.DebianImage(b, "python"))
	large := images.Push("large", largeImage(b, true))
	d.pull("Pulling Debian with Python", debian)
	d.pull("Pulling 500 MB", large)
	d.pull("Pulling 500 MB without directory entries", images.Push("bare", largeImage(b, false)))
	d.startsDuringPull(large)
	images.Intercept(distant())
	defer images.Intercept(nil)
	d.pull("Pulling Debian with Python from afar", debian)
	d.pull("Pulling 500 MB from afar", large)
	d.print(figures.Row{What: "The daemon's peak memory in those pulls", Value: peakMiB(b, d.ours.processes(), "taskletd"), Unit: "MiB", AtMost: 150})
}

func (d duel) pull(what, image string) {
	used := map[*contender]*samples{d.ours: {}, d.peer: {}}
	ours, peer := d.turns(3, func(c *contender, times *samples) {
		processes := c.processes()
		before := cpuTime(c.b, processes)
		times.Time(func() { c.pull(image) })
		*used[c] = append(*used[c], cpuTime(c.b, processes)-before)
		c.removeImage(image)
	})
	d.faster(what, ours, peer, 2)
	d.ours.b.Logf("%s takes %s of CPU time, and with containerd %s", what, used[d.ours], used[d.peer])
}

func (c *contender) removeImage(image string) {
	_, err := c.images.RemoveImage(c.ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image}})
	require.NoError(c.b, err)
	time.Sleep(settle) // containerd removes the files afterwards
}

func peakMiB(b *testing.B, pids []int, name string) float64 {
	for _, pid := range pids {
		if _, rest, found := strings.Cut(procFile(pid, "status"), "VmHWM:"); found && program(pid) == name {
			kib, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
			require.NoError(b, err)
			return kib / 1024
		}
	}
	b.Fatal("no process is ", name)
	return 0
}
