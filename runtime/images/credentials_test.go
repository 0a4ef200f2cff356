package images_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/e2e/registry"
	"tasklet/runtime/images"
)

const canary = "canary-7391"

var (
	login    = images.Credentials{Username: "me", Password: canary}
	allKinds = []images.Credentials{login, {IdentityToken: canary}, {BearerToken: canary}}
)

func TestRegistryPasswordStaysWithItsRegistry(t *testing.T) {
	t.Run("a mirror gets none", func(t *testing.T) {
		b := newBed(t)
		service := b.plainHost(issue("public"))
		for _, asks := range []string{basic, bearerOf(service)} {
			mirror := b.plainHost(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { challenge(w, asks) })
			origin := b.plainHost(open)
			b.configure(origin, fmt.Sprintf("[host.%q]\n", mirror.URL))
			for _, credentials := range allKinds {
				require.NoError(t, b.pull(origin, credentials))
			}
			require.NotEmpty(t, mirror.requests())
			require.NotContains(t, mirror.requests()+service.requests(), canary)
		}
	})
	t.Run("a mirror has its own", func(t *testing.T) {
		b := newBed(t)
		mirror := b.plainHost(behind(basic, open))
		origin := b.plainHost(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { challenge(w, basic) })
		b.configure(origin, fmt.Sprintf("[host.%q]\n", mirror.URL))
		require.NoError(t, b.pull(origin, images.Credentials{Username: "me", Password: canary, Host: mirror.name}))

		b.configure(origin, fmt.Sprintf("[host.%q.header]\nauthorization = \"Bearer %s\"\n", mirror.URL, canary))
		require.NoError(t, b.pull(origin, images.Credentials{}))
		require.NotContains(t, origin.requests(), canary)
	})
	t.Run("a redirect's target gets none", func(t *testing.T) {
		b := newBed(t)
		store := b.plainHost(open)
		onward := b.plainHost(redirectTo(store, ""))
		origin := b.tlsHost(behind(basic, redirectTo(onward, "?sig=signature")))
		b.configure(origin, fmt.Sprintf("[header]\nx-api-key = %q\n", canary))
		require.NoError(t, b.pull(origin, login))
		require.NoError(t, b.pull(origin, images.Credentials{BearerToken: canary}))
		require.Contains(t, origin.requests(), canary)
		require.NotContains(t, onward.requests()+store.requests(), canary)
		require.NotContains(t, store.requests(), "signature")
	})
	t.Run("nor by asking", func(t *testing.T) {
		b := newBed(t)
		service := b.plainHost(issue("public"))
		store := b.plainHost(behind(bearerOf(service), open))
		require.NoError(t, b.pull(b.plainHost(redirectTo(store, "")), login))
		require.Contains(t, store.requests(), "Bearer public")
		require.NotContains(t, store.requests()+service.requests(), canary)
	})
	t.Run("its token service gets it, over TLS", func(t *testing.T) {
		b := newBed(t)
		secure := b.tlsHost(issue("token"))
		require.NoError(t, b.pull(b.tlsHost(behind(bearerOf(secure), open)), login))
		require.Contains(t, secure.requests(), canary)

		plain := b.plainHost(issue("token"))
		origin := b.tlsHost(behind(bearerOf(plain), open))
		require.ErrorContains(t, b.pull(origin, login), "plain HTTP")
		require.NoError(t, b.pull(origin, images.Credentials{}))
		require.NotContains(t, plain.requests(), canary)
	})
	t.Run("and passes it to no other", func(t *testing.T) {
		b := newBed(t)
		other := b.plainHost(issue("token"))
		posted := b.plainHost(redirectTo(other, ""))
		require.ErrorContains(t, b.pull(b.plainHost(behind(bearerOf(posted), open)), login), "redirects to another host")
		got := b.plainHost(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Method == http.MethodPost {
				http.NotFound(w, r)
			} else {
				redirectTo(other, "")(w, r, next)
			}
		})
		require.NoError(t, b.pull(b.plainHost(behind(bearerOf(got), open)), login))
		require.NotContains(t, other.requests(), canary)
	})
}

func TestLocalhostIsCheckedLikeAnyRegistry(t *testing.T) {
	b := newBed(t)
	plain, untrusted := b.newHost(behind(basic, open)), b.newHost(behind(basic, open))
	plain.Start()
	untrusted.StartTLS()
	require.ErrorContains(t, b.pull(plain, login), fmt.Sprintf("write server = %q in ", plain.URL))
	require.ErrorContains(t, b.pull(untrusted, login), `write ca = "FILE" in `)
	require.Empty(t, plain.requests()+untrusted.requests())

	for _, h := range []*host{plain, untrusted} {
		b.configure(h, "")
		require.NoError(t, b.pull(h, login))
		require.NoError(t, os.WriteFile(b.hostsFile(h), fmt.Appendf(nil, "server = %q\nskip_verify = true\n", h.URL), 0o600))
		require.NoError(t, b.pull(h, login))
	}
}

func TestNoSecretReachesAPullsError(t *testing.T) {
	b := newBed(t)
	// echo refuses a blob, and quotes all that it was sent.
	echo := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/manifests/") {
			next.ServeHTTP(w, r)
			return
		}
		_, password, _ := r.BasicAuth()
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(w, `{"errors": [{"code": "DENIED", "message": %q}]}`, fmt.Sprint("go away ", r.URL, " ", r.FormValue("sig"), " ", r.Header, " ", password))
	}
	redirect := func(location string) registry.Hook {
		return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Location", location)
			w.WriteHeader(http.StatusFound)
		}
	}
	hangUp := b.plainHost(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	secretURL := strings.Replace(hangUp.URL, "//", "//me:"+canary+"@", 1) + "/a?sig=" + canary
	for name, c := range map[string]struct {
		hook        registry.Hook
		credentials images.Credentials
		want        string
	}{
		"a store refuses":      {hook: redirectTo(b.plainHost(echo), "?sig="+canary), want: "403 Forbidden"},
		"a store hangs up":     {hook: redirect(secretURL), want: "EOF"},
		"a malformed redirect": {hook: redirect("http://me:" + canary + "/x@127.0.0.1/%zz?a=b " + canary), want: "Location"},
		"a realm hangs up":     {hook: behind(fmt.Sprintf("Bearer realm=%q", secretURL), open), want: "EOF"},
		"a password is echoed": {hook: behind(basic, echo), credentials: login, want: "go away"},
		"a token is echoed":    {hook: behind(bearerOf(b.plainHost(issue(canary))), echo), want: "go away"},
	} {
		if err := b.pull(b.plainHost(c.hook), c.credentials); assert.ErrorContains(t, err, c.want, name) {
			assert.NotContains(t, err.Error(), canary, name)
			assert.NotContains(t, err.Error(), "bWU6Y2FuYXJ5", "%s, in base64", name)
		}
	}

	for _, name := range []string{"me:" + canary + "@127.0.0.1/app", "https://me:" + canary + "@127.0.0.1/App", "127.0.0.1/app?sig=" + canary} {
		_, pullErr := b.Pull(t.Context(), name, images.Credentials{}, nil)
		require.ErrorContains(t, pullErr, "not an image's name")
		_, findErr := b.Find(name)
		assert.NotContains(t, fmt.Sprint(pullErr, findErr), canary)
	}

	origin := b.plainHost(open)
	b.configure(origin, `[host."https://me:`+canary+`@127.0.0.1/%zz"]`)
	err := b.pull(origin, images.Credentials{})
	require.ErrorContains(t, err, "correct the hosts.toml")
	assert.NotContains(t, err.Error(), canary)
}
