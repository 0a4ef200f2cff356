//go:build linux

package overlay_test

import (
	"archive/tar"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"tasklet/e2e/registry"
)

func init() { _ = flag.Set("rapid.seed", "1") } // so that CI repeats; -rapid.seed=0 explores

const (
	opaque = ".wh..wh..opq"
	note   = "user.note"
)

// node is a file in the model of the OCI specification. Hard links are one node under two names.
type node struct {
	registry.File
	children map[string]*node
}

// impliedFolder has no time, since that is the time of the unpacking.
func impliedFolder() *node {
	return &node{File: registry.Dir("implied"), children: map[string]*node{}}
}

func parts(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

// at follows no link, and is nil for a name that is not there.
func (n *node) at(name string) *node {
	for _, part := range parts(name) {
		if n = n.children[part]; n == nil {
			return nil
		}
	}
	return n
}

// resolve follows every link in a name. It is false for a loop.
func (n *node) resolve(name string) (resolved string, ok bool) {
	resolved = "/"
	for left, links := parts(name), 0; len(left) > 0; {
		next := path.Join(resolved, left[0])
		left = left[1:]
		found := n.at(next)
		if found == nil || found.Typeflag != tar.TypeSymlink {
			resolved = next
			continue
		}
		if links++; links > 20 {
			return "", false
		}
		if path.IsAbs(found.Linkname) {
			resolved = "/"
		}
		left = append(parts(found.Linkname), left...)
	}
	return resolved, true
}

// whiteOut comes before any entry of its layer is added, wherever it is in the archive.
func (n *node) whiteOut(name string) {
	folder := n.at(path.Dir(name))
	if folder != nil && path.Base(name) == opaque {
		clear(folder.children)
	} else if folder != nil {
		delete(folder.children, strings.TrimPrefix(path.Base(name), ".wh."))
	}
}

// add does what tar does with an entry.
func (n *node) add(entry registry.File) {
	name := path.Join("/", entry.Name)
	added := &node{File: entry}
	if entry.Typeflag == tar.TypeLink {
		added = n.at(entry.Linkname)
	}
	resolved, _ := n.resolve(path.Dir(name))
	folder := n
	for _, part := range parts(resolved) {
		if child := folder.children[part]; child == nil || child.Typeflag != tar.TypeDir {
			folder.children[part] = impliedFolder()
		}
		folder = folder.children[part]
	}
	if old := folder.children[path.Base(name)]; entry.Typeflag == tar.TypeDir {
		added.children = map[string]*node{}
		if old != nil && old.Typeflag == tar.TypeDir {
			added.children = old.children
		}
	}
	folder.children[path.Base(name)] = added
}

func (n *node) walk(name string, visit func(name string, n *node)) {
	for _, child := range slices.Sorted(maps.Keys(n.children)) {
		visit(path.Join(name, child), n.children[child])
		n.children[child].walk(path.Join(name, child), visit)
	}
}

// read makes the model of a real tree.
func read(t require.TestingT, dir string, inodes map[uint64]*node) *node {
	info, err := os.Lstat(dir)
	require.NoError(t, err)
	stat := info.Sys().(*syscall.Stat_t)
	if !info.IsDir() && inodes[stat.Ino] != nil {
		return inodes[stat.Ino]
	}
	target, _ := os.Readlink(dir)
	header, err := tar.FileInfoHeader(info, target)
	require.NoError(t, err)
	n := &node{File: registry.File{Header: *header}, children: map[string]*node{}}
	value := make([]byte, 100)
	if length, err := unix.Lgetxattr(dir, note, value); err == nil {
		n.PAXRecords = map[string]string{"SCHILY.xattr." + note: string(value[:length])}
	}
	length, _ := unix.Llistxattr(dir, value)
	require.NotContains(t, string(value[:max(length, 0)]), "trusted.", dir)
	switch info.Mode().Type() {
	case fs.ModeDir:
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		for _, entry := range entries {
			n.children[entry.Name()] = read(t, filepath.Join(dir, entry.Name()), inodes)
		}
		return n
	case 0:
		body, err := os.ReadFile(dir)
		require.NoError(t, err)
		n.Body = string(body)
	}
	inodes[stat.Ino] = n
	return n
}

// describe has a line for each name.
func (n *node) describe() (lines []string) {
	firstName := map[*node]string{}
	n.walk("/", func(name string, n *node) {
		if firstName[n] == "" {
			firstName[n] = name
		}
		var modified int64
		if n.ModTime.Year() == 1970 {
			modified = n.ModTime.Unix()
		}
		lines = append(lines, fmt.Sprintf("%s is %s: type %c mode %o owner %d:%d time %d device %d target %q content %q attributes %v",
			name, firstName[n], n.Typeflag, n.Mode, n.Uid, n.Gid, modified, n.Devminor, n.Linkname, n.Body, n.PAXRecords))
	})
	return lines
}

var names = rapid.Custom(func(t *rapid.T) string {
	return "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3).Draw(t, "parts"), "/")
})

func drawEntry(t *rapid.T, tree *node, name string, serial int) registry.File {
	entry := registry.File{Header: tar.Header{
		Name:     rapid.SampledFrom([]string{"/", "./", ""}).Draw(t, "prefix") + name[1:],
		Typeflag: rapid.SampledFrom([]byte{tar.TypeDir, tar.TypeReg, tar.TypeSymlink, tar.TypeDir, tar.TypeLink, tar.TypeFifo, tar.TypeChar}).Draw(t, "type"),
		Mode:     rapid.SampledFrom([]int64{0o644, 0o755, 0o2775, 0o4755, 0o1777, 0}).Draw(t, "mode"),
		Uid:      rapid.IntRange(0, 1).Draw(t, "uid"),
		Gid:      rapid.IntRange(0, 1).Draw(t, "gid"),
		ModTime:  time.Unix(int64(100_000+serial), 0),
	}}
	if entry.Typeflag == tar.TypeLink {
		var targets []string
		tree.walk("/", func(other string, n *node) {
			if n.Typeflag == tar.TypeReg && !strings.HasPrefix(other, name+"/") && !strings.HasPrefix(name, other+"/") {
				targets = append(targets, other)
			}
		})
		if len(targets) > 0 && !strings.Contains(name, "via") {
			entry.Linkname = rapid.SampledFrom(targets).Draw(t, "target")
			return entry
		}
		entry.Typeflag = tar.TypeReg
	}
	switch entry.Typeflag {
	case tar.TypeSymlink:
		entry.Mode = 0o777
		entry.Linkname = rapid.SampledFrom([]string{"", ".", ".."}).Draw(t, "from") + names.Draw(t, "target")
	case tar.TypeChar:
		entry.Devmajor = 1
		entry.Devminor = 3
	case tar.TypeReg:
		entry.Body = fmt.Sprint(serial)
	}
	if (entry.Typeflag == tar.TypeReg || entry.Typeflag == tar.TypeDir) && rapid.Bool().Draw(t, "noted") {
		entry.PAXRecords = map[string]string{"SCHILY.xattr." + note: fmt.Sprint(serial)}
	}
	return entry
}

// drawLayer also applies the layer to the model. Its entries behind a link come last and have new
// names: the specification does not say which wins if one file has two names in a layer.
func drawLayer(t *rapid.T, tree *node, serial *int) (entries []registry.File) {
	var whiteouts []string
	for _, name := range rapid.SliceOfN(names, 0, 3).Draw(t, "whiteouts") {
		base := rapid.SampledFrom([]string{".wh." + path.Base(name), ".wh." + path.Base(name), opaque}).Draw(t, "whiteout")
		whiteouts = append(whiteouts, path.Join(path.Dir(name), base))
		tree.whiteOut(whiteouts[len(whiteouts)-1])
	}
	add := func(name string) {
		*serial++
		entries = append(entries, drawEntry(t, tree, name, *serial))
		tree.add(entries[len(entries)-1])
	}
	for _, name := range rapid.SliceOfN(names, 3, 12).Draw(t, "names") {
		if resolved, _ := tree.resolve(path.Dir(name)); resolved == path.Dir(name) {
			add(name)
		}
	}
	for _, folder := range rapid.SliceOfN(names, 0, 4).Draw(t, "folders") {
		if _, ok := tree.resolve(folder); ok {
			add(fmt.Sprint(folder, "/via", *serial))
		}
	}
	for _, name := range whiteouts {
		entries = slices.Insert(entries, rapid.IntRange(0, len(entries)).Draw(t, "place"), registry.Text(name, ""))
	}
	return entries
}

func TestAStackShowsWhatTheSpecificationGives(t *testing.T) {
	needRoot(t)
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp("", "layers")
		require.NoError(t, err)
		defer os.RemoveAll(dir)
		s := &store{t: t, dir: dir}
		model := impliedFolder()
		var serial int
		for range rapid.IntRange(2, 5).Draw(t, "layers") {
			entries := drawLayer(t, model, &serial)
			for _, entry := range entries {
				t.Logf("layer %d: %c %s %s", len(s.layers), entry.Typeflag, entry.Name, entry.Linkname)
			}
			require.NoError(t, s.add(entries...))
		}
		root, unmount := s.mount()
		defer unmount()
		require.Equal(t, model.describe(), read(t, root, map[uint64]*node{}).describe())
	})
}
