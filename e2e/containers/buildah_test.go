//go:build linux

package containers

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/continuity/sysx"
	"github.com/stretchr/testify/require"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

// describeTree has a line for each file, with all that an image says of it.
func describeTree(t *testing.T, root string) (lines []string) {
	firstName := map[uint64]string{}
	require.NoError(t, filepath.Walk(root+"/", func(path string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(path, root)
		if err != nil || name == "/" {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		line := fmt.Sprintf("%s %s %d:%d device %d time %d", name, info.Mode(), stat.Uid, stat.Gid, stat.Rdev, info.ModTime().UnixNano())
		if target, err := os.Readlink(path); err == nil {
			line += " to " + target
		} else if info.Mode().IsRegular() {
			if firstName[stat.Ino] == "" {
				firstName[stat.Ino] = name
			}
			line += fmt.Sprintf(" is %s content %x", firstName[stat.Ino], sha256.Sum256([]byte(read(t, path))))
		}
		attributes, err := sysx.LListxattr(path)
		for _, attribute := range slices.Sorted(slices.Values(attributes)) {
			value, _ := sysx.LGetxattr(path, attribute)
			line += fmt.Sprintf(" %s=%x", attribute, value)
		}
		lines = append(lines, line)
		return err
	}))
	return lines
}

func TestImagesThatBuildahBuilds(t *testing.T) {
	get := func(port string) string {
		return "exec 3<>/dev/tcp/127.0.0.1/" + port + " && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3"
	}
	for name, c := range map[string]struct{ ask, want string }{
		"postgres": {"psql -Atc 'select current_user, 6 * 7'", "postgres|42"},
		"nginx":    {get("80"), "served"},
		"python":   {`python3 -c 'import sympy; print(sympy.factorint(42))'; id -g; ` + get("8000"), "{2: 1, 3: 1, 7: 1}\n999\nHTTP/1.0 200"},
	} {
		t.Run(name, func(t *testing.T) {
			built := registry.DebianImage(t, name)
			n := newNode(t).start()
			image := n.registry.Push(name, built)
			answers := func(command func() *exec.Cmd) {
				testbed.Eventually(t, "it answers", func() bool {
					output, _ := command().Output()
					return strings.Contains(string(output), c.want)
				})
			}
			succeeds(t, n.taskctl("run", "-d", "--id", name, "--network", "cni", "--image", image))
			answers(func() *exec.Cmd { return n.taskctl("exec", name, "--", "bash", "-c", c.ask) })
			succeeds(t, n.taskctl("signal", name, "KILL"))

			p := n.runPod()
			server := p.run("", fromImage(image), func(config *cri.ContainerConfig) {
				config.Command = nil
				config.Linux.SecurityContext.RunAsUser = n.image(image).GetUid() // as the kubelet does
				config.Linux.SecurityContext.RunAsUsername = n.image(image).GetUsername()
			})
			answers(func() *exec.Cmd { return n.crictl("exec", server.id, "bash", "-c", c.ask) })

			// An image volume shows the image's files with nothing mounted on them.
			viewer := p.create("true", func(config *cri.ContainerConfig) {
				config.Mounts = []*cri.Mount{{ContainerPath: "/image", Image: &cri.ImageSpec{Image: image}, Readonly: true}}
			})
			succeeds(t, exec.Command("umoci", "raw", "unpack", "--image", registry.DebianLayout(t)+":"+name, n.Dir+"/umoci"))
			want := describeTree(t, n.Dir+"/umoci")
			require.Equal(t, want, describeTree(t, glob(n.RunDir + "/*/containers/" + viewer.id + "/volume0")[0]))
			t.Logf("%d files are as umoci unpacks them", len(want))
		})
	}
}
