package fetcher

import (
	"fmt"
	"path"
	goruntime "runtime"
	"strings"
)

// Check says why a task's URIs can never be fetched, or returns nil. It does no
// I/O, and quotes no URI's Value, which may hold credentials.
func Check(uris []URI) error {
	_, err := parseAll(uris)
	return err
}

func parseAll(uris []URI) ([]request, error) {
	requests := make([]request, len(uris))
	taken := claims{}
	for i, uri := range uris {
		r, err := uri.parse()
		if err != nil {
			return nil, fmt.Errorf("URI %d: %w", i+1, err)
		}
		for _, name := range r.names() {
			if err := taken.add(name, i+1); err != nil {
				return nil, err
			}
		}
		requests[i] = r
	}
	return requests, nil
}

// names are those that a request is known to write. A cached archive has one
// too, since it is fetched directly when the cache has no room.
func (r request) names() []string {
	if r.format == bareGzip {
		return []string{r.name, gunzippedName(r.name)}
	}
	return []string{r.name}
}

// claim says which URI, counted from 1, needs a name in the sandbox.
type claim struct {
	uri      int
	isFolder bool
}

type claims map[string]claim

// add claims a file's name and the folders above it.
func (c claims) add(file string, uri int) error {
	for name := file; name != "."; name = path.Dir(name) {
		wanted := claim{uri: uri, isFolder: name != file}
		earlier, taken := c[foldName(name)]
		switch {
		case !taken:
			c[foldName(name)] = wanted
		case earlier.isFolder && wanted.isFolder:
			return nil
		case earlier.uri == uri:
			return fmt.Errorf("URI %d needs %.200q both as a directory and as the unzipped file; choose another output_file", uri, name)
		case earlier.isFolder || wanted.isFolder:
			return fmt.Errorf("URIs %d and %d need %.200q both as a file and as a directory; give one of them another output_file", earlier.uri, uri, name)
		default:
			return fmt.Errorf("URIs %d and %d both give the file %.200q; give one of them another output_file", earlier.uri, uri, name)
		}
	}
	return nil
}

// foldName gives one form to the names that this OS takes for the same.
func foldName(name string) string {
	if goruntime.GOOS != "windows" {
		return name
	}
	parts := strings.Split(strings.ToUpper(name), "/")
	for i, part := range parts {
		parts[i] = strings.TrimRight(part, ". ")
	}
	return strings.Join(parts, "/")
}
