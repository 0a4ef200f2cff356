// Package redact keeps the passwords, tokens and signed queries of URLs out of
// what is shown, logged or stored. Each function leaves its own result as it is.
package redact

import (
	"cmp"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
)

// Mark stands where something was left out.
const Mark = "REDACTED"

var (
	// userInfo follows the "//" of a URL. The first form is a password with a
	// slash that was not escaped, which is told from a port by its letters.
	userInfo = regexp.MustCompile(`//(?:[^/?#\s:\[]*:\d*[^\d/?#\s"]\S*|[^/?#\s]*)@`)
	// authority is for a text that is one URL, whose password may have spaces too.
	authority = regexp.MustCompile(`//[^/?#]*@`)
	// nameUserInfo is for an image's name, where "@" may also begin a digest.
	nameUserInfo = regexp.MustCompile(`(?s)^(\s*\w+://)?.*@`)
	digestSuffix = regexp.MustCompile(`@sha\d+:[0-9a-fA-F]*\s*$`)

	// A query is known in a text by the slash before it or the "=" in it. It ends
	// at the closing quote if it is in quotes, and else at a space.
	quoted    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	bareQuery = regexp.MustCompile(`(/[^\s"?]*\?)[^\s"]*[^\s":,;)]|(\?)[^\s"=]*=[^\s"]*[^\s":,;)]`)
	// badPort is how net/url quotes the beginning of a password that has a slash.
	badPort = regexp.MustCompile(`invalid port "(?:[^"\\]|\\.)*"`)
)

// URL leaves out the user, the password, the query and the fragment. A query
// goes whole, since nothing tells which part of it grants access.
func URL(url string) string {
	url = authority.ReplaceAllString(url, "//"+Mark+"@")
	url = userInfo.ReplaceAllString(url, "//"+Mark+"@")
	if at := strings.IndexAny(url, "?#"); at >= 0 && at < len(url)-1 {
		return url[:at+1] + Mark
	}
	return url
}

// ImageName is for a name that was written like a URL, with credentials in it.
// No valid name changes.
func ImageName(name string) string {
	digest := digestSuffix.FindString(name)
	name = strings.TrimSuffix(name, digest)
	return URL(nameUserInfo.ReplaceAllString(name, "${1}"+Mark+"@")) + digest
}

// Text redacts the URLs in a message, also relative and malformed ones.
func Text(text string) string {
	text = badPort.ReplaceAllString(text, "invalid port")
	text = quoted.ReplaceAllStringFunc(text, func(part string) string {
		if inside := part[1 : len(part)-1]; bareQuery.MatchString(inside) || strings.Contains(inside, "://") {
			return `"` + URL(inside) + `"`
		}
		return part
	})
	text = userInfo.ReplaceAllString(text, "//"+Mark+"@")
	return bareQuery.ReplaceAllString(text, "${1}${2}"+Mark)
}

// Error redacts the text of err, and also leaves out the given secrets, which a
// server may have echoed outside any URL. errors.Is and errors.As still see err.
func Error(err error, secrets ...string) error {
	// Leaving out a shorter secret would garble the message, and the gaps would spell it.
	const shortestSecret = 4
	// A server or an archive chooses part of the text, and so its length.
	const longestText = 2000
	if err == nil {
		return nil
	}
	text := err.Error()
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(slices.Values(secrets), longestFirst) {
		if len(secret) >= shortestSecret {
			text = strings.ReplaceAll(text, secret, Mark)
		}
	}
	text = Text(text)
	if len(text) > longestText {
		// The cause comes last.
		text = strings.ToValidUTF8(text[:longestText/2]+" ... "+text[len(text)-longestText/2:], "")
	}
	return redacted{text: text, cause: err}
}

// BasicAuth is the form in which HTTP's basic authentication sends a password, for Error.
func BasicAuth(user, password string) string {
	return base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
}

type redacted struct {
	text  string
	cause error
}

func (r redacted) Error() string { return r.text }
func (r redacted) Unwrap() error { return r.cause }
