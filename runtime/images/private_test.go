package images_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/runtime"
	"tasklet/runtime/dockerconfig"
	"tasklet/runtime/images"
)

func (b bed) obtain(ref string, policy runtime.PullPolicy, credentials images.Credentials) error {
	_, release, err := b.Obtain(b.t.Context(), ref, policy, credentials)
	if err == nil {
		release()
	}
	return err
}

func loginOf(framework, password string) images.Credentials {
	return images.Credentials{Framework: framework, Username: "me", Password: password}
}

func TestAPrivateImageIsOpenOnlyToWhoHasShownALogin(t *testing.T) {
	b := newBed(t)
	origin := b.plainHost(registry.RequireLogin("me", canary))
	name := origin.name + "/app"
	require.NoError(t, b.obtain(name, runtime.PullIfAbsent, loginOf("a", canary)))
	b = b.reopen()
	image := b.List()[0]
	require.NoError(t, b.obtain(name, runtime.PullNever, images.Credentials{Framework: "a"}))
	for _, ref := range []string{name, image.ID.String(), image.ID.Encoded()[:12], image.Digests()[0]} {
		require.ErrorContains(t, b.obtain(ref, runtime.PullNever, loginOf("b", canary)), "credentials of another")
	}
	for _, credentials := range []images.Credentials{{Framework: "b"}, loginOf("b", "wrong")} {
		require.ErrorContains(t, b.obtain(name, runtime.PullIfAbsent, credentials), "pull access denied")
	}
	require.NoError(t, b.obtain(name, runtime.PullIfAbsent, loginOf("b", canary)))
	require.Equal(t, []string{"a", "b"}, b.List()[0].Readers)

	// The node's own login is for every framework.
	login := fmt.Sprintf(`{"auths": {%q: {"username": "me", "password": %q}}}`, origin.name, canary)
	require.NoError(t, os.WriteFile(dockerconfig.Path(b.config.DockerConfigDir), []byte(login), 0o600))
	require.NoError(t, b.obtain(name, runtime.PullIfAbsent, images.Credentials{Framework: "c"}))
	require.Empty(t, b.List()[0].Readers)
}

func TestALoginMakesNoPublicImagePrivate(t *testing.T) {
	b := newBed(t)
	require.NoError(t, b.pull(b.plainHost(open), loginOf("a", canary)))
	require.Empty(t, b.List()[0].Readers)
}
