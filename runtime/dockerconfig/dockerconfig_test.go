package dockerconfig_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"tasklet/runtime"
	"tasklet/runtime/dockerconfig"
)

func find(t *testing.T, text, repository string) (runtime.Credentials, error) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dockerconfig.Path(dir), []byte(text), 0o600))
	config, err := dockerconfig.Read(dir)
	if err != nil {
		return runtime.Credentials{}, err
	}
	return config.Find(t.Context(), repository)
}

func TestALoginIsFoundHoweverItIsWritten(t *testing.T) {
	const clean = "{\n\"auths\": {\"https://index.docker.io/v1/\": {\"auth\": \"bWU6cGE6c3M=\"}}}"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, text := range []string{
		clean, utf16, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		`{"auths": {"Docker.io": {"auth": " bWU6cGE6c3M "}}}`,
		`{"auths": {"registry-1.docker.io:443/": {"auth": "bWU6cGE6c3MK"}}}`,
		`{"auths": {"docker.io": {"username": "me", "password": "pa:ss"}, "docker.io/m": {"auth": "YTpi"}}}`,
		`{"auths": {"docker.io": {"auth": "YTpi"}, "docker.io/me": {"auth": "bWU6cGE6c3M="}, "docker.io/me/app": {}}}`,
		`{"https://index.docker.io/v1/": {"auth": "bWU6cGE6c3M=", "email": "me@example.com"}}`,
	} {
		found, err := find(t, text, "docker.io/me/app")
		require.NoError(t, err, text)
		require.Equal(t, runtime.Credentials{Username: "me", Password: "pa:ss"}, found, text)
		for _, other := range []string{"docker.io.example.com/me/app", "docker.io:5000/me/app"} {
			found, err = find(t, text, other)
			require.NoError(t, err)
			require.True(t, found.IsEmpty(), text)
		}
	}
}

func TestAMistakeIsNamedWithoutASecret(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"auths\": {\"a.test\": {\"auth\": canary}}}": "line 2: write JSON",
		`{"auths": {"a.test": "canary"}}`:                 "write JSON",
		`{"auths": {"a.test": {"auth": "me:canary"}}}`:    "USER:PASSWORD in base64",
		`{"credsStore": "not-installed"}`:                 "docker-credential-not-installed",
		`{"credHelpers": {"a.test": "../x"}}`:             "is a path",
	} {
		_, err := find(t, text, "a.test/app")
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "canary")
	}
}

func TestLoginAndLogoutKeepTheRestOfTheFile(t *testing.T) {
	const rest = `"future": {"key": [1]}`
	const other = `"other.test": {"auth": "YTpi", "email": "x"}`
	dir := t.TempDir()
	saved := func() string {
		text, err := os.ReadFile(dockerconfig.Path(dir))
		require.NoError(t, err)
		return string(text)
	}
	require.NoError(t, os.WriteFile(dockerconfig.Path(dir), []byte(`{`+rest+`, "auths": {`+other+`, "docker.io": {"auth": "YTpi"}}}`), 0o600))
	_, err := dockerconfig.Login(t.Context(), dir, "docker.io", "me", "pa:ss")
	require.NoError(t, err)
	require.JSONEq(t, `{`+rest+`, "auths": {`+other+`, "https://index.docker.io/v1/": {"auth": "bWU6cGE6c3M="}}}`, saved())
	for _, want := range []bool{true, false} {
		removed, err := dockerconfig.Logout(t.Context(), dir, "docker.io")
		require.NoError(t, err)
		require.Equal(t, want, removed)
		require.JSONEq(t, `{`+rest+`, "auths": {`+other+`}}`, saved())
	}
}
