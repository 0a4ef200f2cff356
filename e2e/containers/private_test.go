//go:build linux

package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/e2e/testbed"
)

// newPrivateNode trusts a docker-registry, and has a user without logins.
func newPrivateNode(t *testing.T, authentication registry.Authentication) (*node, *registry.Distribution) {
	n := newNode(t)
	private := registry.NewDistribution(t, authentication)
	write(t, n.Dir+"/registries/_default/hosts.toml", fmt.Sprintf("ca = %q\n", private.CAFile))
	n.Flags = append(n.Flags, "--registry-config-dir", n.Dir+"/registries", "--docker-config-dir", n.Dir+"/node", "--log-level", "debug")
	t.Setenv("DOCKER_CONFIG", n.Dir+"/user")
	return n, private
}

func (n *node) login(host, password string) *exec.Cmd {
	command := n.taskctl("login", "-u", registry.User, "--password-stdin", host)
	command.Stdin = strings.NewReader(password + "\n")
	return command
}

func (n *node) catMarker(framework, image string) *exec.Cmd {
	return n.taskctl("--framework", framework, "run", "--image", image, "cat", "/marker")
}

// requireNoPassword looks at all that the node shows, logs and keeps on disk.
func (n *node) requireNoPassword(shown ...string) {
	n.t.Helper()
	for _, path := range glob(n.DataDir+"/history/*/*/result.json", n.DataDir+"/images/index/*", n.RunDir+"/*/containers/*/*.json") {
		text, _ := os.ReadFile(path) // A container's may have gone since.
		shown = append(shown, string(text))
	}
	require.NotContains(n.t, n.Log()+strings.Join(shown, ""), registry.Password)
}

func TestLoginOpensAPrivateRegistry(t *testing.T) {
	for _, authentication := range []registry.Authentication{registry.Basic, registry.Token} {
		t.Run(string(authentication), func(t *testing.T) {
			n, private := newPrivateNode(t, authentication)
			n.Start()
			image := private.Push("team/app:1", marked(t, "private"))
			succeeds(t, n.taskctl("framework", "add", "other"))
			require.Contains(t, fails(t, n.catMarker("default", image)), "taskctl login "+private.Host)
			require.Contains(t, fails(t, n.login(private.Host, "wrong")), "refuses the login")
			require.NoFileExists(t, n.Dir+"/user/config.json")

			succeeds(t, n.login("https://"+private.Host+"/", registry.Password))
			require.Equal(t, "private", succeeds(t, n.catMarker("default", image)))
			succeeds(t, n.taskctl("rmi", image)) // as a collection does
			succeeds(t, n.taskctl("run", "--id", "a", "--image", image, "true"))
			testbed.Eventually(t, "the results are stored", func() bool { return len(glob(n.DataDir+"/history/*/*/result.json")) == 3 })
			n.requireNoPassword(succeeds(t, n.taskctl("inspect", "-o", "json", "a")), succeeds(t, n.taskctl("describe", "a")))

			succeeds(t, n.taskctl("restart", "a"))
			service := write(t, n.Dir+"/service.yaml", "id: service\nimage: "+image+"\ncommand: [sleep, 9999]\ngrace: 0s\n")
			succeeds(t, n.taskctl("apply", "-f", service))
			require.Contains(t, succeeds(t, n.taskctl("apply", "-f", service)), "unchanged")

			succeeds(t, n.taskctl("logout", private.Host))
			n.restart()
			require.Equal(t, "private", succeeds(t, n.catMarker("default", image)))
			require.Contains(t, fails(t, n.catMarker("other", image)), "pull access denied")
			require.Contains(t, fails(t, n.taskctl("--framework", "other", "run", "--pull", "never", "--image", n.image(image).GetId(), "true")), "credentials of another")

			t.Setenv("PASSWORD", registry.Password)
			file := write(t, n.Dir+"/task.yaml", "image: "+image+"\ncommand: cat /marker\nregistry_login: {username: me, password: {from_env: PASSWORD}}\n")
			require.Equal(t, "private", succeeds(t, n.taskctl("--framework", "other", "run", "-f", file)))
			n.requireNoPassword(succeeds(t, n.taskctl("run", "--dry-run", "-f", file)))
		})
	}
}

// fileHelper is a credential helper that keeps one login in a file.
const fileHelper = `#!/bin/sh
case $1 in
store) cat >"$0.login" ;;
erase) rm "$0.login" ;;
get) grep -F "\"$(cat)\"" "$0.login" 2>/dev/null || { echo credentials not found in native keychain; exit 1; } ;;
esac
`

func TestTheNodesLoginComesFromAHelperAndServesAll(t *testing.T) {
	n, private := newPrivateNode(t, registry.Token)
	helper := write(t, n.Dir+"/helpers/docker-credential-file", fileHelper)
	t.Setenv("PATH", filepath.Dir(helper)+":"+os.Getenv("PATH"))
	config := write(t, n.Dir+"/node/config.json", `{"credsStore": "file"}`)
	n.Start()
	image := private.Push("app", marked(t, "private"))
	asNode := func(command *exec.Cmd) *exec.Cmd {
		command.Env = append(os.Environ(), "DOCKER_CONFIG="+filepath.Dir(config))
		return command
	}
	require.Contains(t, succeeds(t, asNode(n.login(private.Host, registry.Password))), "docker-credential-file")
	require.NotContains(t, read(t, config), `"auth"`)
	n.pull(image)
	require.Equal(t, "private", succeeds(t, n.taskctl("run", "--pull", "never", "--image", image, "cat", "/marker")))
	succeeds(t, asNode(n.taskctl("logout", private.Host)))
	require.NoFileExists(t, helper+".login")
	require.ErrorContains(t, n.tryPull(image, nil), "pull access denied")

	// A login that the registry no longer takes closes no public image.
	write(t, n.Dir+"/user/config.json", fmt.Sprintf(`{"auths": {%q: {"username": "me", "password": "expired"}}}`, private.Host))
	require.Equal(t, "public", succeeds(t, n.catMarker("default", private.Push("public/app", marked(t, "public")))))
	n.requireNoPassword()
}

func TestAPullGoesThroughAProxy(t *testing.T) {
	n, private := newPrivateNode(t, registry.Token)
	large := registry.Layer(t, []registry.File{registry.Text("marker", "proxied"), registry.Noise("large", 10<<20)})
	private.Push("app", registry.Image(t, v1.Config{}, base(t), large))
	t.Setenv("HTTPS_PROXY", registry.Proxy(t))
	t.Setenv("NO_PROXY", "elsewhere.test")
	n.Start()
	host := registry.ProxiedHost + ":" + private.Port
	succeeds(t, n.login(host, registry.Password))
	require.Equal(t, "proxied", succeeds(t, n.catMarker("default", host+"/app")))
}
