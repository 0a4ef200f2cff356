package redact_test

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/runtime/redact"
)

func check(t *testing.T, redactor func(string) string, changed map[string]string, kept ...string) {
	t.Helper()
	for given, want := range changed {
		assert.Equal(t, want, redactor(given))
		kept = append(kept, want)
	}
	for _, text := range kept {
		assert.Equal(t, text, redactor(text))
	}
}

func TestURL(t *testing.T) {
	check(t, redact.URL, map[string]string{
		"https://me:secret@host/a?sig=secret#secret": "https://REDACTED@host/a?REDACTED",
		"https://secret@host:8443/a#secret":          "https://REDACTED@host:8443/a#REDACTED",
		"https://me:se@cret@host/a":                  "https://REDACTED@host/a",
		"https://me:se cret@host/a":                  "https://REDACTED@host/a",
		"https://me:se/cr?et@host/a":                 "https://REDACTED@host/a",
		"https://host/a?secret and more":             "https://host/a?REDACTED",
		"https://host:1?mail=me@secret":              "https://host:1?REDACTED",
		"https://host/a?mail=me@secret":              "https://host/a?REDACTED",
	}, "https://host:8443/pkg@1.0/a.js", "http://[::1]:80/pkg@1.0/a.js", "https://host/a?")
}

func TestImageName(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	check(t, redact.ImageName, map[string]string{
		"me:secret@host/app:1":           "REDACTED@host/app:1",
		"me:se/cret@host/app" + digest:   "REDACTED@host/app" + digest,
		"https://me:secret@host/app":     "https://REDACTED@host/app",
		"host:5000/app?signature=secret": "host:5000/app?REDACTED",
	}, "nginx", "host:5000/app:1"+digest)
}

func TestText(t *testing.T) {
	check(t, redact.Text, map[string]string{
		"GET to http://me:secret@host/a?sig=secret&b=2: 403 Forbidden": "GET to http://REDACTED@host/a?REDACTED: 403 Forbidden",
		`Get "http://host/a?b=c \"secret\"": EOF`:                      `Get "http://host/a?REDACTED": EOF`,
		`bad Location "layer%zz?sig=secret"`:                           `bad Location "layer%zz?REDACTED"`,
		"denied: /store/a?secret is too old":                           "denied: /store/a?REDACTED is too old",
		"http://one/a?secret, then https://secret@two":                 "http://one/a?REDACTED, then https://REDACTED@two",
	}, `is "a?" there? http://host:5000/v2/app@sha256:0a is not, ask me@example.com`)
	_, err := url.Parse("http://me:secret/secret@host/a") //nolint:staticcheck // it is meant to be malformed
	require.NotContains(t, redact.Text(err.Error()), "secret")
}

func TestError(t *testing.T) {
	require.NoError(t, redact.Error(nil))
	err := redact.Error(fmt.Errorf("the token abcd-efgh of /a?b is a bad one: %w", io.EOF), "abcd", "abcd-efgh", "a", "")
	require.EqualError(t, err, "the token REDACTED of /a?REDACTED is a bad one: EOF")
	require.ErrorIs(t, err, io.EOF)

	long := redact.Error(errors.New("open " + strings.Repeat("é", 1<<16) + ": too long")).Error()
	require.Less(t, len(long), 2100)
	require.Regexp(t, "^open é+ ... é+: too long$", long)
}
