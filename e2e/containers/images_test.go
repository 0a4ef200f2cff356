//go:build linux

package containers

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

func (n *node) tryPull(name string, auth *cri.AuthConfig) error {
	_, err := n.images.PullImage(n.Ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: name}, Auth: auth}, grpc.WaitForReady(false))
	return err
}

func (n *node) image(name string) *cri.Image {
	n.t.Helper()
	answer, err := n.images.ImageStatus(n.Ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
	require.NoError(n.t, err)
	return answer.GetImage()
}

func (n *node) layers() int { return len(glob(n.DataDir + "/images/layers/*")) }

func (n *node) awaitLayers(count int) {
	n.t.Helper()
	testbed.Eventually(n.t, "unused layers are gone", func() bool { return n.layers() == count && len(glob(n.DataDir+"/images/tmp/*")) == 0 })
}

func marked(t testing.TB, text string) v1.Image {
	return registry.Image(t, v1.Config{}, base(t), marker(t, text))
}

func marker(t testing.TB, text string) v1.Layer {
	return registry.Layer(t, []registry.File{registry.Text("marker", text)})
}

func digestOf(t testing.TB, content interface{ Digest() (v1.Hash, error) }) string {
	digest, err := content.Digest()
	require.NoError(t, err)
	return digest.String()
}

func TestLayersStack(t *testing.T) {
	n := newNode(t).start()
	hard := registry.Link("data/hard", "data/new")
	hard.Typeflag = tar.TypeLink
	layers := []v1.Layer{
		base(t),
		registry.Layer(t, []registry.File{registry.Text("data/kept", "1"), registry.Text("data/removed", "1"), registry.Text("replaced/old", "1")}),
		registry.Layer(t, []registry.File{
			registry.Text("data/.wh.removed", ""), registry.Text("data/new", "2"), hard,
			registry.Text("replaced/.wh..wh..opq", ""), registry.Text("replaced/new", "2"), registry.Text("tmp/no-entry-for-the-folder", "2"),
		}, tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd)),
	}
	for i := len(layers); i < 500; i++ {
		layers = append(layers, registry.Layer(t, []registry.File{registry.Text("top", strconv.Itoa(i+1))}))
	}
	image := n.registry.Push("tall", registry.Image(t, v1.Config{}, layers...))
	n.pull(image)
	require.Equal(t, "data/hard data/kept data/new replaced/new 1777 500\n",
		n.runPod(onHost).output("echo data/* replaced/* $(stat -c %a /tmp) $(cat top)", fromImage(image)))
	c := n.runPod(onHost).run("exec sleep 9999", fromImage(image))
	succeeds(t, n.taskctl("rmi", image))
	require.Equal(t, 500, n.layers(), "the mount keeps them")
	require.Equal(t, "1", c.sh("cat data/kept"))
	require.ErrorContains(t, n.tryPull(n.registry.Push("taller", registry.Image(t, v1.Config{}, append(layers, layers[1])...)), nil), "limit of 500")
}

func TestNoLayerWritesOutsideItsFolder(t *testing.T) {
	n := newNode(t).start()
	outside := n.Dir + "/outside"
	victim := write(t, outside+"/victim", "whole")
	up := strings.Repeat("../", 12) + outside
	hard := registry.Link("hard", up+"/victim")
	hard.Typeflag = tar.TypeLink
	for i, files := range [][]registry.File{
		{registry.Text(up+"/new", "x")},
		{registry.Text(outside+"/new", "x")},
		{registry.Link("door", outside), registry.Text("door/new", "x")},
		{registry.Link("door", up), registry.Text("door/victim", "x"), registry.Text("door/.wh.victim", "")},
		{registry.Link("file", victim), registry.Text("file", "x")},
		{hard, registry.Text("hard", "x")},
		{registry.Text(".wh...", ""), registry.Text(up+"/.wh.victim", "")},
	} {
		_ = n.tryPull(n.registry.Push("escape:"+strconv.Itoa(i), registry.Image(t, v1.Config{}, registry.Layer(t, files))), nil)
		require.Equal(t, []string{victim}, glob(outside+"/*"), "layer %d", i)
		require.Equal(t, "whole", read(t, victim))
	}
	require.NotNil(t, n.image(n.registry.Host+"/escape:2"), "such paths are kept inside, not refused")
}

func TestIndexesAndDigests(t *testing.T) {
	n := newNode(t).start()
	entry := func(text, arch string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: marked(t, text), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
	}
	index := mutate.AppendManifests(empty.Index, entry("other", "s390x"), entry("ours", goruntime.GOARCH), entry("attestation", "unknown"))
	n.registry.Push("library/multi:1", index)
	byDigest := "docker.io/library/multi@" + digestOf(t, index)
	id := n.pull("multi:ignored@" + digestOf(t, index))
	require.Empty(t, n.image(id).GetRepoTags())
	require.Equal(t, id, n.pull(" multi:1 "))
	require.Equal(t, []string{byDigest}, n.image("multi:1").GetRepoDigests())
	require.Equal(t, "ours", n.runPod(onHost).output("cat marker", fromImage(byDigest)))
	require.ErrorContains(t, n.tryPull(n.registry.Push("foreign", mutate.AppendManifests(empty.Index, entry("other", "s390x"))), nil), "linux/s390x")
	require.ErrorContains(t, n.tryPull("Multi:1", nil), "lower case")

	// A tag moves, and stays moved.
	n.registry.Push("library/multi:1", marked(t, "later"))
	later := n.pull("multi:1")
	n.restart()
	require.Equal(t, later, n.image("multi:1").GetId())
	require.Empty(t, n.image(id).GetRepoTags())
}

func TestDamagedDownloadsAreRefused(t *testing.T) {
	n := newNode(t, "--pull-stall-timeout", "2S").start()
	good, evil := registry.Layer(t, []registry.File{registry.Text("file", "good")}), registry.Layer(t, []registry.File{registry.Text("file", "evil")})
	image := n.registry.Push("victim", registry.Image(t, v1.Config{}, base(t), registry.Layer(t, nil), good))
	onLayer := func(answer func(w http.ResponseWriter, r *http.Request, body []byte)) {
		n.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !strings.HasSuffix(r.URL.Path, digestOf(t, good)) {
				next.ServeHTTP(w, r)
				return
			}
			r.Header.Del("Range")
			recorded := httptest.NewRecorder()
			next.ServeHTTP(recorded, r)
			answer(w, r, recorded.Body.Bytes())
		})
	}
	onLayer(func(w http.ResponseWriter, _ *http.Request, body []byte) {
		body[4]++ // gzip's time stamp, which only the digest covers
		_, _ = w.Write(body)
	})
	require.ErrorContains(t, n.tryPull(image, nil), "does not match its digest")
	onLayer(func(w http.ResponseWriter, r *http.Request, body []byte) {
		_, _ = w.Write(body[:10])
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	require.ErrorContains(t, n.tryPull(image, nil), "bytes in 2s; try again, or raise the node's --pull-stall-timeout")

	// A layer must not get the name of another's content.
	n.registry.Intercept(nil)
	n.registry.Push("liar", registry.Image(t, v1.Config{}, base(t), liar{evil, good}))
	require.ErrorContains(t, n.tryPull(n.registry.Host+"/liar", nil), "its content is not")
	require.Nil(t, n.image(image))
	n.awaitLayers(2) // The empty layer is kept for the next pull.

	onLayer(func(w http.ResponseWriter, _ *http.Request, body []byte) { // slower in all than the timeout
		for i := range 10 {
			_, _ = w.Write(body[i*len(body)/10 : (i+1)*len(body)/10])
			w.(http.Flusher).Flush()
			time.Sleep(250 * time.Millisecond)
		}
	})
	n.pull(image)
}

type liar struct {
	v1.Layer
	claims v1.Layer
}

func (l liar) DiffID() (v1.Hash, error) { return l.claims.DiffID() }

func TestLayersAreDownloadedOnceAndKeptWhileUsed(t *testing.T) {
	n := newNode(t)
	n.Start().Plain()
	one, two := n.registry.Push("one", marked(t, "1")), n.registry.Push("two", marked(t, "2"))
	var downloads, manifests atomic.Int64
	n.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, digestOf(t, base(t))) {
			downloads.Add(1)
			testbed.Eventually(t, "all pulls have begun", func() bool { return manifests.Load() >= 6 })
		} else if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/") {
			manifests.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	var pulls sync.WaitGroup
	for _, image := range []string{one, two, one, two, one, two} {
		pulls.Go(func() { _ = n.tryPull(image, nil) })
	}
	pulls.Wait()
	require.EqualValues(t, 1, downloads.Load())
	require.Equal(t, 3, n.layers())
	info, err := n.images.ImageFsInfo(n.Ctx, &cri.ImageFsInfoRequest{})
	require.NoError(t, err)
	require.InEpsilon(t, n.image(one).GetSize(), info.GetImageFilesystems()[0].GetUsedBytes().GetValue(), 0.05, "the shared layer counts once")

	p := n.runPod(onHost)
	running, created := p.run("exec sleep 9999", fromImage(one)), p.create("cat marker", fromImage(one))
	succeeds(t, n.taskctl("rmi", one, two))
	n.restart()
	n.awaitLayers(2)
	require.Equal(t, "1", running.sh("cat marker"))
	created.begin().awaitLog("1")
	n.removePod(p.id)
	n.awaitLayers(0)
}

func TestCredentials(t *testing.T) {
	n := newNode(t).start()
	const password = "pass:word"
	image := n.registry.Push("private", marked(t, "secret"))
	n.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		user, given, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && (user == "me" && given == password || r.FormValue("password") == password || r.FormValue("refresh_token") == "identity"):
			_, _ = io.WriteString(w, `{"token": "access", "access_token": "access"}`)
		case r.Header.Get("Authorization") == "Bearer access":
			next.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token",service="test"`, r.Host))
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	for _, auth := range []*cri.AuthConfig{
		{Username: "me", Password: password}, {Auth: base64.StdEncoding.EncodeToString([]byte("me:" + password))},
		{IdentityToken: "identity"}, {RegistryToken: "access"}, {Username: "me", Password: password, ServerAddress: "http://" + n.registry.Host + "/v2/"},
	} {
		require.NoError(t, n.tryPull(image, auth), auth)
	}
	for _, auth := range []*cri.AuthConfig{nil, {Username: "me", Password: "wrong"}, {RegistryToken: "wrong"}, {Username: "me", Password: password, ServerAddress: "other.example"}} {
		require.ErrorContains(t, n.tryPull(image, auth), "credentials", "having the image must not stand in for them")
	}
	pull := n.taskctl("pull", "-u", "me", image)
	pull.Stdin = strings.NewReader(password + "\r\n")
	require.Equal(t, n.image(image).GetId()+"\n", succeeds(t, pull))
	require.NotContains(t, n.Log(), password)
}

func TestMirrors(t *testing.T) {
	n := newNode(t)
	dir := n.Dir + "/registries"
	n.Flags = append(n.Flags, "--registry-config-dir", dir)
	n.Start().Plain()
	origin, broken := n.registry, registry.New(t)
	mirror := registry.New(t)
	image := origin.Push("app", marked(t, "origin"))
	mirror.Push("app", marked(t, "mirror"))
	broken.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusNotFound) })
	path := filepath.Join(dir, origin.Host, "hosts.toml")
	require.ErrorContains(t, n.tryPull(image, nil), fmt.Sprintf("write server = \"http://%s\" in %s", origin.Host, path))
	server := fmt.Sprintf("server = \"http://%s\"\n", origin.Host)
	write(t, path, server)
	direct := n.pull(image)

	clean := server + fmt.Sprintf("# mirrors\n[host.\"http://%s\"]\n\n[host.\"http://%s\"]\n", broken.Host, mirror.Host)
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", " \r\n")} {
		write(t, path, text)
		require.NotEqual(t, direct, n.pull(image))
	}
	write(t, path, "[host.http://unquoted]")
	require.ErrorContains(t, n.tryPull(image, nil), "correct the hosts.toml", "a mistake must not send pulls past the mirrors")
}

func TestImportsAndTheCommands(t *testing.T) {
	n := newNode(t)
	n.Start()
	tag := func(text string) name.Reference { ref, _ := name.NewTag(text); return ref }
	first := marked(t, "first")
	saved := n.Dir + "/saved.tar"
	require.NoError(t, tarball.MultiRefWriteToFile(saved, map[name.Reference]v1.Image{tag("first:1"): first, tag("first:2"): first, tag("second"): marked(t, "second")}))
	require.Regexp(t, `(?s)library/first:1 .*library/first:2 .*library/second:latest `, succeeds(t, n.taskctl("import", saved)))
	require.Contains(t, fails(t, n.taskctl("import", "--name", "one", saved)), "several images")

	folder, err := layout.Write(n.Dir+"/layout", empty.Index)
	require.NoError(t, err)
	require.NoError(t, folder.AppendImage(marked(t, "third"), layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "latest"})))
	require.NoError(t, folder.AppendImage(marked(t, "foreign"), layout.WithPlatform(v1.Platform{OS: "linux", Architecture: "s390x"})))
	succeeds(t, exec.Command("tar", "-C", string(folder), "-czf", n.Dir+"/oci.tgz", "."))
	bars := begin(t, n.taskctl("import", "--name", "third", n.Dir+"/oci.tgz"), true)
	bars.await("docker.io/library/third:latest")
	require.Regexp(t, `(?s)archive .*done `, bars.String())
	for _, image := range []string{"first:2", "second", "third"} {
		require.Equal(t, strings.TrimSuffix(image, ":2"), succeeds(t, n.taskctl("run", "--pull", "never", "--image", image, "cat", "/marker")))
	}
	bars = begin(t, n.taskctl("run", "--image", n.busybox, "echo", "pulled"), true)
	bars.await("pulled")
	require.Contains(t, bars.String(), "done ")

	succeeds(t, n.taskctl("rmi", "first:1", n.image("second").GetId()[7:19]))
	require.Equal(t, []string{"docker.io/library/first:2"}, n.image("first:2").GetRepoTags())
	require.NotContains(t, succeeds(t, n.taskctl("images", "-o", "json")), "second")
	require.Contains(t, fails(t, n.taskctl("rmi", "second")), "no such image")
	for _, text := range []string{"", "not an archive", read(t, saved)[:100_000]} {
		require.Contains(t, fails(t, n.taskctl("import", write(t, n.Dir+"/bad", text))), "cannot read the archive")
	}
	n.awaitLayers(3)
}

// TestAnImageIsWholeOrAbsentAfterPowerLoss copies a mounted file system's disk,
// which has only what the kernel has written back, at each step of a pull.
func TestAnImageIsWholeOrAbsentAfterPowerLoss(t *testing.T) {
	if os.Getenv("TASKLET_TEST_VM") == "" {
		t.Skip("no namespace keeps loop devices and torn file systems from the host's kernel; `make e2e-cri-vm` runs this")
	}
	n := newNode(t)
	disk := n.Dir + "/disk"
	succeeds(t, exec.Command("mke2fs", "-q", "-t", "ext4", disk, "64M"))
	mount := func(disk string) (unmount func()) {
		succeeds(t, exec.Command("mount", "--mkdir", "-o", "loop,noauto_da_alloc", disk, n.DataDir))
		return func() {
			n.KillDaemon()
			n.Purge()
			succeeds(t, exec.Command("umount", n.DataDir))
		}
	}
	content := rand.Text() + strings.Repeat("x", 300_000)
	layers := []v1.Layer{base(t)}
	for i := range 4 {
		layers = append(layers, registry.Layer(t, []registry.File{registry.Text("file"+strconv.Itoa(i), content)}))
	}
	image := n.registry.Push("app", registry.Image(t, v1.Config{}, layers...))

	unmount := mount(disk)
	n.Start().Plain()
	var copies []string
	cutPower := func() {
		// Another program's fsync commits every name made so far, but no other file's data.
		other, err := os.CreateTemp(n.DataDir, "")
		require.NoError(t, err)
		require.NoError(t, other.Sync())
		require.NoError(t, other.Close())
		copies = append(copies, disk+strconv.Itoa(len(copies)))
		succeeds(t, exec.Command("cp", "--sparse=always", disk, copies[len(copies)-1]))
	}
	steps := make(chan struct{})
	holdLayers(t, n.registry, layers, steps)
	pulled := make(chan error)
	go func() { pulled <- n.tryPull(image, nil) }()
	for done := range layers {
		testbed.Eventually(t, "a layer is stored", func() bool { return n.layers() == done })
		cutPower()
		steps <- struct{}{}
	}
	require.NoError(t, <-pulled)
	cutPower()
	n.registry.Intercept(nil)
	unmount()

	for i, saved := range copies {
		unmount := mount(saved)
		n.Start().Plain()
		require.Equal(t, i == len(layers), n.image(image) != nil)
		n.pull(image)
		require.True(t, strings.Repeat(content, 4) == n.runPod(onHost).output("cat file*", fromImage(image)), "a file is cut short after step %d", i)
		unmount()
	}
}

// holdLayers serves one more of the layers, in order, for each step.
func holdLayers(t *testing.T, r *registry.Registry, layers []v1.Layer, steps <-chan struct{}) {
	released := map[string]context.Context{}
	var release []context.CancelFunc
	for _, layer := range layers {
		ctx, cancel := context.WithCancel(t.Context())
		released[digestOf(t, layer)], release = ctx, append(release, cancel)
	}
	go func() {
		for _, cancel := range release {
			<-steps
			cancel()
		}
	}()
	r.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if held := released[filepath.Base(req.URL.Path)]; held != nil {
			<-held.Done()
		}
		next.ServeHTTP(w, req)
	})
}

func TestAKilledPullKeepsItsLayersUntilTheyAreCollected(t *testing.T) {
	n := newNode(t)
	n.Start().Plain()
	layers := []v1.Layer{base(t), registry.Layer(t, nil)}
	image := n.registry.Push("app", registry.Image(t, v1.Config{}, layers...))
	steps := make(chan struct{}, 2)
	holdLayers(t, n.registry, layers, steps)
	go func() { _ = n.tryPull(image, nil) }()
	steps <- struct{}{}
	testbed.Eventually(t, "a layer is stored", func() bool { return n.layers() == 1 })
	n.restart()
	require.Nil(t, n.image(image))
	n.awaitLayers(1)
	n.Flags = append(n.Flags, "--gc-delay", "1ms", "--gc-interval", "100ms")
	n.restart()
	n.awaitLayers(0)
	require.Empty(t, glob(n.DataDir+"/images/partial/*"))
	n.Flags = n.Flags[:len(n.Flags)-4]
	n.restart()
	steps <- struct{}{}
	n.pull(image)

	// Nor does a damaged file stop the daemon, or the next pull.
	require.NoError(t, os.Truncate(glob(n.DataDir + "/images/index/*")[0], 0))
	n.restart()
	require.Nil(t, n.image(image))
	n.pull(image)
	require.Equal(t, "hi\n", n.runPod(onHost).output("echo hi", fromImage(image)))
}

func TestALayerWaitsForThoseBeneathOnlyForAFolderThatItLacks(t *testing.T) {
	n := newNode(t)
	n.Start().Plain()
	whole := registry.Layer(t, []registry.File{registry.Dir("own"), registry.Text("own/file", "1")})
	lacking := registry.Layer(t, []registry.File{registry.Text("tmp/file", "2")})
	image := n.registry.Push("late-base", registry.Image(t, v1.Config{}, base(t), whole, lacking))
	n.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, digestOf(t, base(t))) {
			testbed.Eventually(t, "the second layer is done before the first", func() bool { return n.layers() > 0 })
		}
		next.ServeHTTP(w, r)
	})
	n.pull(image)
	require.Equal(t, "1777\n", n.runPod(onHost).output("stat -c %a /tmp", fromImage(image)))
}
