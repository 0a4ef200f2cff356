package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func printConfig(t *testing.T, dir, file string, args ...string) (string, error) {
	path := filepath.Join(dir, "config.toml")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	var out strings.Builder
	command := newCommand()
	command.SetOut(&out)
	command.SetArgs(append([]string{"--config", path, "--print-config"}, args...))
	err := command.Execute()
	return out.String(), err
}

func TestAFileMeansTheSameAsFlagsHoweverItIsSaved(t *testing.T) {
	dir := t.TempDir()
	want, err := printConfig(t, dir, "", "--data-dir", filepath.Join(dir, "data"), "--resources", "cpus:4", "--log-level", "warn")
	require.NoError(t, err)
	require.Contains(t, want, "resources = 'cpus:4'")
	require.Contains(t, want, "cgroup-driver = 'auto'")

	const clean = "version = 1\ndata-dir = \"data\"\nresources = \"cpus:4\"\nlog-level = \"warn\"\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, file := range []string{
		clean, want, utf16, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"# ours\n\n  Data_Dir='./data'  # here\nRESOURCES = ' cpus:4 '\nlog_level='warn'",
	} {
		got, err := printConfig(t, dir, file)
		require.NoError(t, err, file)
		require.Equal(t, want, got, file)
	}
}

func TestFlagsWinOverTheFile(t *testing.T) {
	got, err := printConfig(t, t.TempDir(), `log-level = "warn"`, "--log-level", "info")
	require.NoError(t, err)
	require.Contains(t, got, "log-level = 'info'")
}

func TestABadFileIsRefusedByName(t *testing.T) {
	for file, cause := range map[string]string{
		`data-dri = "x"`:                 `unknown key "data-dri"`,
		`purge = "true"`:                 `unknown key "purge"`,
		"[daemon]\nsocket = 'x'":         `unknown key "daemon"`,
		"\nsocket = /tmp/x":              "line 2",
		`resources = 4`:                  `"resources" must be a string`,
		`resources = "cpus:many"`:        "not a number",
		`resources = "file:///no/such"`:  "/no/such",
		`cgroup-driver = "docker"`:       "unknown cgroup driver",
		`data-dir = ""`:                  "must not be empty",
		"run-dir = 'a'\nrun_dir = 'b'":   "twice",
		"version = 2":                    "version 2",
		"attributes = 'rack:\xe9t\xe9'":  "UTF-8",
		"log-level = 'a'\nlog-level = 1": "log-level",
	} {
		_, err := printConfig(t, t.TempDir(), file)
		require.ErrorContains(t, err, cause, file)
	}
}

func TestAHomeFolderIsExpandedInEveryPath(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	require.NoError(t, os.WriteFile(filepath.Join(home, "t"), []byte("cpus:4"), 0o600))
	for key, form := range map[string]string{
		"data-dir": "PATH", "run-dir": "PATH", "keeper": "PATH", "tls-dir": "PATH", "metrics-tls-dir": "PATH", "cni-conf-dir": "PATH", "registry-config-dir": "PATH", "docker-config-dir": "PATH",
		"oci-runtime": "PATH", "cni-bin-dir": "PATH,PATH", "runtime-handlers": "a=crun,b=PATH", "resources": "file://PATH",
	} {
		want := key + " = '" + strings.ReplaceAll(form, "PATH", home+"/t") + "'"
		for _, path := range []string{"~/t", "$HOME/t"} {
			value := strings.ReplaceAll(form, "PATH", path)
			fromFile, err := printConfig(t, t.TempDir(), key+" = '"+value+"'")
			require.NoError(t, err)
			require.Contains(t, fromFile, want)
			fromFlag, err := printConfig(t, t.TempDir(), "", "--"+key+"="+value)
			require.NoError(t, err)
			require.Contains(t, fromFlag, want)
		}
		_, err := printConfig(t, t.TempDir(), key+" = '"+strings.ReplaceAll(form, "PATH", "$STATE/t")+"'")
		require.ErrorContains(t, err, key+": $STATE is not expanded")
	}
	got, err := printConfig(t, home, "log-level = 'warn'", "--config=~/config.toml")
	require.NoError(t, err)
	require.Contains(t, got, "log-level = 'warn'")
}

func TestLargeSettingsAreRefused(t *testing.T) {
	_, err := printConfig(t, t.TempDir(), strings.Repeat("# a comment\n", 20_000))
	require.ErrorContains(t, err, "over the limit of 128 KiB")
	_, err = printConfig(t, t.TempDir(), "", "--attributes", strings.Repeat("a:b;", 5000))
	require.ErrorContains(t, err, "over the limit of 4096")
	_, err = printConfig(t, t.TempDir(), "", "--resources", "a:{"+strings.Repeat("b,", 1<<20)+"}")
	require.ErrorContains(t, err, "over the limit of 1 MiB")
}
