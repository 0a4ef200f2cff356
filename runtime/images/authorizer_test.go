package images

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/stretchr/testify/require"
)

// net/http keeps the Authorization header in a redirect to any of these.
func TestARedirectKeepsCredentialsOnlyWithinItsHostAndTLS(t *testing.T) {
	credentials := Credentials{BearerToken: "token"}
	g := newHostAuthorizer(docker.RegistryHost{Host: "registry.test", Client: &http.Client{}}, false, credentials, secretsOf(credentials))
	for target, want := range map[string]string{
		"https://Registry.test:443/a": "Bearer token",
		"http://registry.test/a":      "",
		"https://registry.test:444/a": "",
		"https://cdn.registry.test/a": "",
	} {
		redirect := httptest.NewRequest(http.MethodGet, target, nil)
		redirect.Header.Set("Authorization", "Bearer token")
		require.NoError(t, g.Authorize(t.Context(), redirect))
		require.Equal(t, want, redirect.Header.Get("Authorization"), target)
	}
}
