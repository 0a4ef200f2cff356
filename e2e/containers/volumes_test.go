//go:build linux

package containers

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
)

func TestANamedVolumeBeginsAsTheImageHasIt(t *testing.T) {
	n := newNode(t).start()
	dir := registry.Dir("var/db").WithMode(0o700)
	file := registry.Text("var/db/rows", "seed\n")
	dir.Uid = 999
	file.Uid = 999
	config := v1.Config{Volumes: map[string]struct{}{"/var/db": {}}}
	image := n.registry.Push("db", registry.Image(t, config, base(t), registry.Layer(t, []registry.File{dir, file})))
	run := func(script string, flags ...string) string {
		t.Helper()
		return succeeds(t, n.taskctl(append(append([]string{"run"}, flags...), "--shell", script)...))
	}
	require.Equal(t, "999 700\n", run("echo root >>/var/db/rows; stat -c '%u %a' /var/db", "--image", image, "-v", "db:/var/db"))
	run("echo www >>/var/db/rows", "--image", image, "--user", "www-data", "-v", "db:/var/db")
	run("echo host >>db/rows", "-v", "db")
	n.restart()
	require.Equal(t, "seed\nroot\nwww\nhost\n", run("! touch db/new 2>&- && cat db/rows", "--image", n.busybox, "-v", "db:db:ro"))
	require.Equal(t, "33\n", run("touch /new/file; stat -c %u /new", "--image", n.busybox, "--user", "www-data", "-v", "new:/new"))
	succeeds(t, n.taskctl("volume", "rm", "db", "new"))
	n.awaitClean()
}
