package fetcher

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"tasklet/runtime"
	"tasklet/runtime/redact"
)

// Limits on a name in the sandbox. Each step of a path is opened in turn, so
// the depth bounds the work for one file.
const (
	maxNameBytes = 4096
	maxNameDepth = 255
)

// outputs are the task's own files in the sandbox.
var outputs = []string{runtime.Stdout, runtime.Stderr}

var schemePrefix = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]+)://`)

// URI is a file to put in a sandbox.
type URI struct {
	// Value is an absolute path, or a file, http or https URL.
	Value string
	// Executable gives the file mode 0755, and overrides Extract.
	Executable bool
	// Extract unpacks a file whose name is an archive's.
	Extract bool
	Cache   bool
	// OutputFile is the path in the sandbox. The default is the last part of Value's path.
	OutputFile string
	// SHA256 is the file's checksum in hexadecimal, if it is to be checked.
	SHA256 string
	// NoLinks refuses a local path that has a symbolic link.
	NoLinks bool
}

// Local is the file on the node that the URI names, or is empty.
func (u URI) Local() string {
	r, _ := u.parse()
	return r.local
}

// request is a URI that has been checked.
type request struct {
	URI
	// One of remote and local is set.
	remote *url.URL
	local  string
	name   string
	format format
	// sum is SHA256 in lower case.
	sum string
}

// String leaves out what may be secret.
func (r request) String() string {
	if r.remote == nil {
		return redact.Text(r.local)
	}
	return r.remote.Scheme + "://" + r.remote.Host + r.remote.EscapedPath()
}

// host is empty for a local file.
func (r request) host() string {
	if r.remote == nil {
		return ""
	}
	return r.remote.Host
}

// secrets are the parts of the URL that a server must not get into an error by echoing them.
func (r request) secrets() []string {
	if r.remote == nil {
		return nil
	}
	password, _ := r.remote.User.Password()
	secrets := []string{r.remote.User.Username(), password, redact.BasicAuth(r.remote.User.Username(), password)}
	for parameter := range strings.SplitSeq(r.remote.RawQuery, "&") {
		value := parameter[strings.Index(parameter, "=")+1:]
		unescaped, _ := url.QueryUnescape(value)
		secrets = append(secrets, value, unescaped)
	}
	return secrets
}

func (u URI) parse() (request, error) {
	r := request{URI: u, sum: strings.ToLower(strings.TrimSpace(u.SHA256))}
	if sum, err := hex.DecodeString(r.sum); u.SHA256 != "" && (err != nil || len(sum) != sha256.Size) {
		return r, errors.New("sha256 must be 64 hexadecimal digits, as sha256sum prints")
	}
	name, err := r.locate(strings.TrimSpace(u.Value))
	if err != nil {
		return r, err
	}
	if u.OutputFile != "" {
		name = filepath.ToSlash(u.OutputFile)
	}
	if name == "" || strings.HasSuffix(name, "/") || path.Clean(name) == "." {
		return r, errors.New("the URI names no file; end it, or output_file, with a file's name")
	}
	if r.name, err = cleanName(name); err != nil {
		return r, fmt.Errorf("%w; choose another output_file", err)
	}
	if u.Extract && !u.Executable {
		r.format = formatOf(r.name)
	}
	if r.format == bareGzip {
		if _, err := cleanName(gunzippedName(r.name)); err != nil {
			return r, fmt.Errorf("once unzipped, %w; choose another output_file", err)
		}
	}
	return r, nil
}

// locate sets where the file comes from, and returns its name there.
func (r *request) locate(value string) (name string, err error) {
	var scheme string
	if match := schemePrefix.FindStringSubmatch(value); match != nil {
		scheme = strings.ToLower(match[1])
	}
	switch scheme {
	case "http", "https":
		if r.remote, err = url.Parse(value); err != nil || r.remote.Hostname() == "" {
			return "", errors.New("the URL is malformed; check its host and port, and percent-encode special characters")
		}
		_, name = path.Split(r.remote.EscapedPath())
		return name, nil
	case "file":
		if r.local, err = url.PathUnescape(strings.TrimPrefix(value[len("file://"):], "localhost")); err != nil {
			return "", errors.New("the file URL is malformed; write % as %25, or give a plain path")
		}
		if drive := strings.TrimPrefix(r.local, "/"); filepath.VolumeName(drive) != "" {
			r.local = drive
		}
	case "":
		r.local = value
	default:
		return "", fmt.Errorf("the scheme %q is not supported; use http, https, file or an absolute path", scheme)
	}
	if !filepath.IsAbs(r.local) || strings.ContainsRune(r.local, 0) {
		return "", errors.New("a URI must be an absolute path on the node, or begin with http://, https:// or file:///")
	}
	_, name = filepath.Split(r.local)
	return name, nil
}

// cleanName gives the plain form of a slash-separated path that may be written in a sandbox.
func cleanName(name string) (string, error) {
	clean := path.Clean(filepath.ToSlash(name))
	if len(clean) > maxNameBytes || strings.Count(clean, "/") >= maxNameDepth {
		return "", fmt.Errorf("the name %.60q... is over %d bytes or %d levels", name, maxNameBytes, maxNameDepth)
	}
	if !filepath.IsLocal(clean) || strings.ContainsRune(clean, 0) {
		return "", fmt.Errorf("%q is not a path inside the sandbox", name)
	}
	top, _, _ := strings.Cut(clean, "/")
	for _, output := range outputs {
		// Rel compares as the OS does: without regard to case on Windows.
		if rel, _ := filepath.Rel(output, top); rel == "." {
			return "", errOutput(name)
		}
	}
	return clean, nil
}

func errOutput(name string) error {
	return fmt.Errorf("%q would replace the task's output", name)
}
