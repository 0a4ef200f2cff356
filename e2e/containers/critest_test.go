//go:build linux

package containers

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/podbed"
	"tasklet/e2e/registry"
)

// pinnedSpec pulls a public image by its digest, which no stand-in can have.
const pinnedSpec = "public image with digest should be pulled and removed"

// TestCritest runs Kubernetes's validation suite, or the specs that TASKLET_TEST_FOCUS matches.
func TestCritest(t *testing.T) {
	const leastPassed = 119 // what containerd 2.4.2 passes here
	const nriSocket = "/run/nri/nri.sock"
	n := newNode(t, "--nri-socket", nriSocket).start()
	pushStandIns(t, n.registry)
	report, focus := filepath.Join(n.Dir, "report.json"), os.Getenv("TASKLET_TEST_FOCUS")
	critest := exec.Command(tool("critest"), "--runtime-endpoint", "unix://"+n.Socket, "--image-endpoint", "unix://"+n.Socket,
		"--nri-socket", nriSocket, "--ginkgo.no-color", "--ginkgo.seed", "1", "--ginkgo.json-report", report, "--ginkgo.focus", focus)
	output, _ := critest.CombinedOutput()

	var suites []struct {
		SpecReports []struct {
			LeafNodeType, LeafNodeText, State string
			Failure                           struct {
				Message  string
				Location struct{ FullStackTrace string }
			}
		}
	}
	text, _ := os.ReadFile(report)
	require.NoError(t, json.Unmarshal(text, &suites), "%s", output)
	counts := map[string]int{}
	for _, spec := range suites[0].SpecReports {
		if spec.LeafNodeType == "It" {
			counts[spec.State]++
		}
		if spec.State != "passed" && spec.State != "skipped" && !strings.Contains(spec.LeafNodeText, pinnedSpec) {
			t.Errorf("%s %s: %s\n%.600s", spec.LeafNodeText, spec.State, spec.Failure.Message, spec.Failure.Location.FullStackTrace)
		}
	}
	t.Logf("critest with %s: %v", filepath.Base(podbed.OCIRuntime()), counts)
	require.Positive(t, counts["passed"])
	if focus == "" {
		require.GreaterOrEqual(t, counts["passed"], leastPassed)
	}
}

// pushStandIns imitates the public images of critest v1.37.0, as far as its specs look.
func pushStandIns(t *testing.T, to *registry.Registry) {
	const e2e, staging = "e2e-test-images/", "k8s-staging-cri-tools/"
	script := func(path, body string) registry.File { return registry.Program(path, "#!/bin/sh\n"+body+"\n") }
	push := func(name string, config v1.Config, files ...registry.File) {
		if config.Env = []string{"PATH=/usr/sbin:/bin"}; config.Cmd == nil {
			config.Cmd = []string{"sh"}
		}
		repository, _, _ := strings.Cut(name, ":")
		if name == staging+"test-image-tag:all" { // the only tag that is an image of its own
			repository = name
		}
		to.Push(name, registry.Image(t, config, base(t), registry.Layer(t, append(files, registry.Text("marker", repository)))))
	}

	// A spec masks /bin/ls, so that must be a file, and the shell must not have ls
	// built in, as the static one does.
	push(e2e+"busybox:1.29-2", v1.Config{}, slices.Concat(withLibraries(t, tool("busybox-dynamic"), "bin/sh", 0o755), []registry.File{
		script("bin/ls", `exec busybox ls "$@"`), script("bin/pgrep", `exec pidof "$@"`), script("bin/ipcs", "exec cat /proc/sysvipc/shm"),
	})...)
	push(e2e+"nonewprivs:1.3", v1.Config{Cmd: []string{"sh", "-c", `echo "Effective uid: $(/id -u)"`}}, withLibraries(t, "/usr/bin/id", "id", 0o4755)...)
	push(e2e+"nginx:1.14-2", v1.Config{Cmd: []string{"/usr/sbin/nginx", "master process"}},
		script("usr/sbin/nginx", `echo $$ >/var/run/nginx.pid; trap exit TERM; /bin/httpd -f -h /var/www & wait`))
	push(e2e+"httpd:2.4.39-4", v1.Config{Cmd: []string{"sh", "-c", "echo httpd; exec /bin/httpd -f -h /var/www"}})
	push(staging+"hostnet-nginx-"+runtime.GOARCH, v1.Config{Cmd: []string{"httpd", "-f", "-p", "12003", "-h", "/var/www"}})
	push("pause:3.9", v1.Config{Cmd: []string{"sleep", "2147483647"}})
	for name := range strings.FieldsSeq("1 2 3 latest tag:test tag:all tags:1 tags:2 tags:3") {
		push(staging+"test-image-"+name, v1.Config{})
	}
	for name, user := range map[string]string{"uid": "1002", "username": "www-data", "uid-group": "1003:1004", "username-group": "www-data:1004"} {
		push(staging+"test-image-user-"+name, v1.Config{User: user})
	}
	push(staging+"test-image-predefined-group", v1.Config{User: "1000"},
		registry.Text("etc/passwd", podbed.Passwd+"default-user:x:1000:1000::/home:/bin/sh\n"),
		registry.Text("etc/group", podbed.Groups+"default-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n"))
}

// withLibraries puts a program of this host at path, with all that it loads.
func withLibraries(t *testing.T, program, path string, mode int64) []registry.File {
	files := []registry.File{registry.Text(path, read(t, program)).WithMode(mode)}
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(succeeds(t, exec.Command("ldd", program)), -1) {
		files = append(files, registry.Program(library[1:], read(t, library)))
	}
	return files
}
