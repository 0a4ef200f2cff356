//go:build linux

package cli

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/testbed"
)

func (n node) read(name string) string {
	n.t.Helper()
	text, err := os.ReadFile(n.Dir + "/" + name)
	require.NoError(n.t, err)
	return string(text)
}

func TestCopyToAndFromASandbox(t *testing.T) {
	n := newNode(t)
	n.start("job:1", "until [ -e in/go ]; do sleep 0.02; done; echo changed >>in/a:b; cat in/a:b >result")
	require.NoError(t, os.Mkdir(n.Dir+"/in", 0o700))
	large := strings.Repeat("0123456789abcde\n", 1<<19)
	n.write("in/a:b", large)
	sandbox := n.inspect("job:1")["sandbox"].(string)
	n.ok("cp", n.Dir+"/in", "job:1:"+sandbox)
	n.write("go", "")
	archive, err := exec.Command("tar", "-C", n.Dir, "-cz", "go").Output()
	require.NoError(t, err)
	n.fed(string(archive)).ok("cp", "-", "job:1:"+sandbox+"/in")
	n.ok("wait", "job:1")

	n.ok("cp", "job:1:"+sandbox+"/result", n.Dir)
	require.True(t, large+"changed\n" == n.read("result"), "the task could not change its copy, or the result differs")
	list := exec.Command("tar", "-t")
	list.Stdin = strings.NewReader(n.ok("cp", "job:1:"+sandbox+"/in/.", "-"))
	names, err := list.Output()
	require.NoError(t, err)
	require.Equal(t, "./\na:b\ngo\n", string(names))
	n.refuses("is not running", "cp", n.Dir+"/go", "job:1:"+sandbox)
}

func TestCopySaysWhatIsWrong(t *testing.T) {
	n := newNode(t)
	n.start("a", forever)
	file := n.write("file", "")
	n.refuses("write it as ID:PATH", "cp", file, "./a:b")
	n.refuses("one side must be local", "cp", "a:x", "a:y")
	n.refuses("a path is empty", "cp", file, "a:")
	n.refuses(`"absent": no such file`, "cp", "a:absent", n.Dir)
	n.refuses(`absent": no such file`, "cp", n.Dir+"/absent", "a:.")
	n.refuses("make it first", "cp", file, "a:new/")
	n.refuses("outside the sandbox", "cp", "a:"+file, n.Dir)
	n.refuses("outside the sandbox", "cp", file, "a:../x")
	n.fed("text").refuses("not a whole tar archive", "cp", "-", "a:.")
}

func TestCopyFollowsNoLinkOfTheTasksToTheHost(t *testing.T) {
	n := newNode(t)
	secret := n.write("secret", "secret")
	file := n.write("file", "new")
	n.start("a", "ln -s "+secret+" link; ln -s "+n.Dir+" dir; ln -s /proc/self/root magic; echo ready; "+forever)
	n.until("ready", "logs", "a")
	for _, path := range []string{"a:link", "a:dir/secret", "a:magic" + secret} {
		n.refuses("leads out", "cp", "-L", path, "-")
		n.refuses("leads out", "cp", file, path)
	}
	n.ok("cp", "a:stdout", n.Dir)
	require.Equal(t, "ready\n", n.read("stdout"))
	n.ok("cp", "a:.", n.Dir+"/all")
	target, err := os.Readlink(n.Dir + "/all/link")
	require.NoError(t, err)
	require.Equal(t, secret, target)
	require.Equal(t, "secret", n.read("secret"))

	// A hard link cannot be told from a file, but the copy has only the task's rights.
	if os.Geteuid() == 0 {
		require.NoError(t, os.Chmod(secret, 0o600))
		require.NoError(t, os.Link(secret, n.inspect("a")["sandbox"].(string)+"/hard"))
		n.refuses("permission denied", "cp", "a:hard", "-")
	}
}

func TestCopyReachesATasksVolumes(t *testing.T) {
	testbed.NeedCgroups(t)
	n := newNode(t)
	file := n.write("file", "text")
	n.start("a", forever, "-v", "data:notes", "-v", "other:fixed:ro")
	n.ok("cp", file, "a:notes/")
	require.Equal(t, "text", n.ok("exec", "a", "cat", "notes/file"))
	n.refuses("read-only", "cp", file, "a:fixed/")
	n.ok("cp", "a:.", n.Dir+"/all")
	require.Equal(t, "text", n.read("all/notes/file"))

	n.ok("run", "-d", "-f", n.write("group.yaml", "volumes: [shared]\ntasks:\n- {id: one, command: sleep 3600}\n- {id: two, command: sleep 3600}\n"))
	n.ok("cp", file, "one:shared")
	n.ok("cp", "two:shared", n.Dir)
	require.Equal(t, "text", n.read("shared/file"))
}
