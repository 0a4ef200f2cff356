package policy

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/resources"
)

const sample = `version = 1

[principals.web]
users = ["www-data", "www-data:adm"]
read-only-paths = ["/etc/ssl/"]
writable-paths = ["/srv/data"]
runtime-handlers = ["safe"]
capabilities = ["net_bind_service"]
devices = ["/dev/dri"]

[principals.ops]
users = ["root"]

[principals."no.user"]
users = []

[clients.admin]
unlimited = true
`

func parseSample(t *testing.T) Policy {
	if runtime.GOOS == "windows" {
		t.Skip("the sample has Linux's paths")
	}
	p, err := Parse(sample)
	require.NoError(t, err)
	return p
}

func TestConfine(t *testing.T) {
	p := parseSample(t)
	total, err := resources.Parse("ports:[31000-32000]")
	require.NoError(t, err)
	volume := func(path, more string) string { return `container {volumes {host_path: "` + path + `" ` + more + `}}` }
	for _, test := range []struct{ principal, frameworkUser, spec, refusal string }{
		{"", "", ``, ""},
		{"", "nobody", ``, ""},
		{"", "root", `command {user: "nobody"}`, ""},
		{"", "root", `container {}`, ""},
		{"", "", `command {user: "0:0"} container {}`, ""},
		{"", "root", ``, `under [anonymous]`},
		{"admin", "", `command {user: "0"}`, `under [principals."admin"]`},
		{"", "", `command {user: "nobody:disk"}`, "run as"},
		{"", "", `command {user: ":docker"}`, "run as"},
		{"", "", `command {user: "postgres"}`, "run as"},
		{"no.user", "nobody", ``, "run as"},
		{"web", "www-data:adm", ``, ""},
		{"web", "www-data:disk", ``, "run as"},
		{"ops", "00", ``, ""},
		{"ops", "postgres", ``, "run as"},

		{"", "", volume("/srv/data", "read_only: true"), "read-only-paths"},
		{"web", "", volume("/srv/data", ""), ""},
		{"web", "", volume("/srv//data/a/../..b/", "read_only: true"), ""},
		{"web", "", volume("/etc/ssl", "read_only: true"), ""},
		{"web", "", volume("/etc/ssl", ""), "writable-paths"},
		{"web", "", volume("/srv/database", ""), "writable-paths"},
		{"web", "", volume("/srv/data/../../etc", ""), "writable-paths"},
		{"web", "", volume("/srv", "read_only: true"), "read-only-paths"},
		{"web", "", volume("srv/data", ""), "writable-paths"},

		{"", "", `uris {value: "https://example.com/a"}`, ""},
		{"web", "", `uris {value: "file:///etc/ssl/a"}`, ""},
		{"web", "", `uris {value: " /etc/shadow"} container {}`, "URI 1, which is a file"},
		{"web", "", `uris {value: "FILE://localhost/etc/ssl/%2e%2e/shadow"}`, "URI 1, which is a file"},
		{"web", "", `uris {value: "C:\\secret"}`, "absolute path"},

		{"web", "", `container {runtime_handler: "safe"}`, ""},
		{"web", "", `container {runtime_handler: "other"}`, "runtime-handlers"},
		{"", "", `container {port_mappings {host_port: 32000}}`, ""},
		{"", "", `container {port_mappings {host_port: 22}}`, "ports [31000-32000]"},
		{"ops", "", `container {port_mappings {host_port: 80}}`, ""},

		{"", "", `add_capabilities: "CHOWN"`, `add the capability "CHOWN"`},
		{"", "", `add_capabilities: "cap_chown" drop_capabilities: "ALL" container {}`, ""},
		{"", "", `add_capabilities: "MKNOD" container {}`, "capabilities"},
		{"", "", `add_capabilities: "all" container {}`, "capabilities"},
		{"web", "", `add_capabilities: "CAP_NET_BIND_SERVICE"`, ""},
		{"web", "", `container {devices {host_path: "/dev/dri/card0"}}`, ""},
		{"web", "", `container {devices {host_path: "/dev/dri/../sda"}}`, "add it to devices"},
		{"web", "", `container {privileged: true}`, "privileged"},
		{"ops", "", `add_capabilities: "ALL" container {privileged: true devices {host_path: "/dev/sda"}}`, ""},
		{"ops", "", `volumes {name: "db"}`, ""},
		{"ops", "", `volumes {name: "db" owner: "mesos:web"}`, `the volumes of "mesos:web"`},
	} {
		spec := &pb.TaskSpec{}
		require.NoError(t, prototext.Unmarshal([]byte(test.spec), spec))
		harmless := &pb.TaskSpec{Container: &pb.Container{}}
		err := p.Principal(test.principal).Confine(&pb.TaskGroup{Tasks: []*pb.TaskSpec{harmless, spec}}, test.frameworkUser, total)
		if test.refusal != "" {
			require.ErrorContains(t, err, test.refusal, test)
			continue
		}
		require.NoError(t, err, test)
		require.Equal(t, test.principal != "ops", spec.GetUnprivileged(), test)
	}

	group := &pb.TaskGroup{PortMappings: []*pb.PortMapping{{HostPort: 22}}}
	require.ErrorContains(t, p.Client("ops").Confine(group, "", total), "port 22")
	require.NoError(t, p.Client("admin").Confine(group, "root", total))
}

func TestAFileFromWindowsMeansTheSame(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.toml")
	require.NoError(t, os.WriteFile(path, []byte("\ufeff[anonymous]\r\nusers = ['a']\r\n"), 0o600))
	p, err := Load(path)
	require.NoError(t, err)
	require.Equal(t, []string{"a"}, p.Principal("").users())
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		"[principals.a]\nuser = ['a']":                 `line 2, "user = ['a']"`,
		"[principal.a]":                                "line 1",
		"[principals.a.b]\nusers = []":                 "in quotes",
		"[anonymous]\nusers = 'a'":                     "each a list",
		"[anonymous]\nusers = [“a”]":                   `\u201c`,
		"[clients.a]\n[clients.a]":                     "already exists",
		"[clients.a]\nusers = []\nUsers = ['root']":    "given twice",
		"version = 2":                                  "version 2",
		"[clients.'']\nunlimited = true":               "must not be empty",
		"[clients.a]\nunlimited = true\nusers = []":    "limit nothing",
		"[clients.a]\nusers = ['a,b']":                 "not a user",
		"[clients.a]\nusers = ['*']":                   "not a user",
		"[clients.a]\nusers = ['a\u00a0']":             "not a user",
		"[clients.a]\nwritable-paths = ['']":           "not an absolute path",
		"[clients.a]\nread-only-paths = ['~/data']":    "not an absolute path",
		"[anonymous]\nwritable-paths = ['/srv/app-*']": "no wildcard",
	} {
		_, err := Parse(text)
		require.ErrorContains(t, err, want, text)
	}
}
