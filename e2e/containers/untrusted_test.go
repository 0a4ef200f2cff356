//go:build linux

package containers

import (
	"archive/zip"
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

// requireSmallDaemon checks the most memory that the daemon has ever had.
func (n *node) requireSmallDaemon() {
	n.t.Helper()
	_, rest, _ := strings.Cut(read(n.t, fmt.Sprintf("/proc/%d/status", n.DaemonPID())), "VmHWM:")
	kib, err := strconv.Atoi(strings.Fields(rest)[0])
	require.NoError(n.t, err)
	n.t.Logf("the daemon's peak is %d MiB", kib>>10)
	require.Less(n.t, kib>>10, 400, "it must live under a cap of 512 MiB, with room to spare")
}

func TestSignedURLsStayOutOfLogs(t *testing.T) {
	n := newNode(t, "--log-level", "debug")
	n.Start().Plain()
	const signature = "canary-7391"
	n.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case r.URL.Path == "/store":
			w.WriteHeader(http.StatusForbidden)
		case strings.Contains(r.URL.Path, "/blobs/"):
			http.Redirect(w, r, "/store?sig="+signature, http.StatusTemporaryRedirect)
		default:
			next.ServeHTTP(w, r)
		}
	})
	pullErr := n.tryPull(n.busybox, nil)
	require.ErrorContains(t, pullErr, "403 Forbidden")
	_ = n.taskctl("run", "-d", "--id", "a", "--image", n.busybox, "true").Run()
	stored := func() []string { return glob(n.DataDir + "/history/*/*/result.json") }
	testbed.Eventually(t, "the result is stored", func() bool { return len(stored()) == 1 })
	shown := succeeds(t, n.taskctl("inspect", "-o", "json", "a"))
	require.Contains(t, shown, "403 Forbidden")
	require.NotContains(t, pullErr.Error()+shown+n.Log()+read(t, stored()[0]), signature)
}

func TestZstdLayersAreBounded(t *testing.T) {
	n := newNode(t)
	n.Start().Plain()
	push := func(windowLog byte, blocks int) string {
		layer := registry.ZstdLayer(t, registry.ZstdZeros(windowLog, blocks), blocks)
		return n.registry.Push(fmt.Sprint("zeros:", blocks), registry.Image(t, v1.Config{}, layer))
	}
	require.ErrorContains(t, n.tryPull(push(29, 4800), nil), "its zstd window of 512MiB is over the limit of 128MiB")

	// Each of these is within the limit, and fills its window.
	var names []string
	for i := range 4 {
		names = append(names, push(27, 1030+i))
	}
	for i := range 30 {
		names = append(names, push(23, 130+i))
	}
	var pulls sync.WaitGroup
	for _, name := range names {
		pulls.Go(func() { assert.NoError(t, n.tryPull(name, nil)) })
	}
	pulls.Wait()
	n.requireSmallDaemon()
}

func TestRegistryTokenIsBounded(t *testing.T) {
	n := newNode(t)
	n.Start().Plain()
	n.registry.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if r.URL.Path == "/token" {
			registry.Flood(w, `{"token": "`, 16<<20)
			return
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token"`, r.Host))
		w.WriteHeader(http.StatusUnauthorized)
	})
	var pulls sync.WaitGroup
	for range 30 {
		pulls.Go(func() {
			assert.ErrorContains(t, n.tryPull(n.busybox, nil), "the token service's reply is over the limit")
		})
	}
	pulls.Wait()
	n.requireSmallDaemon()
}

func TestArchivesThatAreFetchedTogetherAreBounded(t *testing.T) {
	if _, err := exec.LookPath("xz"); err != nil {
		t.Skip("needs the xz program")
	}
	n := newNode(t)
	n.Start().Plain()
	// This one fills the dictionary of `xz -9`.
	succeeds(t, exec.Command("sh", "-c", `head -c 70000000 /dev/zero | xz --lzma2=preset=0,dict=64MiB >"$0"`, n.Dir+"/zeros.txz"))
	// This one has the same entry a million times in its directory.
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	_, err := w.Create("file")
	require.NoError(t, err)
	require.NoError(t, w.Close())
	one := packed.String()
	start, end := strings.Index(one, "PK\x01\x02"), strings.Index(one, "PK\x05\x06")
	write(t, n.Dir+"/long.zip", one[:start]+strings.Repeat(one[start:end], 1_000_000)+one[end:])

	run := func(file string) string {
		output, _ := n.taskctl("run", "--uri", n.Dir+"/"+file, "echo", "ran").CombinedOutput()
		return string(output)
	}
	var tasks sync.WaitGroup
	for range 10 {
		tasks.Go(func() { assert.Equal(t, "ran\n", run("zeros.txz")) })
	}
	for range 3 {
		tasks.Go(func() { assert.Contains(t, run("long.zip"), "its directory takes over 128 MiB") })
	}
	tasks.Wait()
	n.requireSmallDaemon()
}
