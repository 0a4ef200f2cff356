//go:build linux

package overlay_test

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/e2e/registry"
	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/platform_linux/kernel/mountfs"
	"tasklet/runtime/images"
)

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to give files their owners and to mount them")
	}
}

// store is the layers of one image.
type store struct {
	t      require.TestingT
	dir    string
	layers []images.Layer
	// parents has the top one first.
	parents []string
}

func newStore(t *testing.T) *store {
	needRoot(t)
	return &store{t: t, dir: t.TempDir()}
}

func succeed() error { return nil }

func (s *store) unpack(archive io.Reader) error {
	name := strconv.Itoa(len(s.layers))
	scratch := filepath.Join(s.dir, "scratch"+name)
	into := images.Destination{Dir: filepath.Join(s.dir, name), Scratch: scratch, Parents: s.parents, AwaitParents: succeed, CheckRoom: succeed}
	require.NoError(s.t, os.Mkdir(into.Dir, 0o755))
	require.NoError(s.t, os.Mkdir(into.Scratch, 0o755))
	s.layers = append(s.layers, images.Layer{Name: images.LayerName(name)})
	s.parents = append([]string{into.Dir}, s.parents...)
	return overlay.Layers{}.Unpack(context.Background(), into, archive)
}

func (s *store) add(files ...registry.File) error {
	archive, err := registry.Tar(files)
	require.NoError(s.t, err)
	return s.unpack(bytes.NewReader(archive))
}

func (s *store) mount() (root string, unmount func()) {
	root = filepath.Join(s.dir, "root")
	require.NoError(s.t, overlay.Stack{LayersDir: s.dir, Layers: s.layers, Scratch: filepath.Join(s.dir, "scratch")}.Mount(root))
	return root, func() { require.NoError(s.t, mountfs.Unmount(root)) }
}

// names lists all that a stack of the layers shows.
func namesIn(t *testing.T, layers ...[]registry.File) string {
	s := newStore(t)
	for _, layer := range layers {
		require.NoError(t, s.add(layer...))
	}
	root, unmount := s.mount()
	defer unmount()
	var all []string
	read(t, root, map[uint64]*node{}).walk("", func(name string, _ *node) { all = append(all, name) })
	return strings.Join(all, " ")
}

func entry(kind byte, name, target string) registry.File {
	return registry.File{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o644}}
}

func TestLayersOfRealBuilders(t *testing.T) {
	type layer = []registry.File
	file := func(name string) registry.File { return registry.Text(name, "") }
	dir, link := registry.Dir, registry.Link
	base := layer{dir("a"), dir("a/b"), file("a/b/f"), dir("t"), file("t/b"), link("lib", "t")}
	for name, c := range map[string]struct {
		layers []layer
		want   string
	}{
		"kaniko, beneath a removed folder": {[]layer{{file(".wh.a")}, {file("a/b/.wh.f"), dir(""), dir("a"), dir("a/b")}}, "a a/b lib t t/b"},
		"kaniko, before a link":            {[]layer{{file("a/.wh.b"), link("a", "/t")}}, "a lib t t/b"},
		"kaniko, after a link":             {[]layer{{link("a", "/t"), file("a/.wh.b")}}, "a lib t t/b"},
		"Bazel, through a link beneath":    {[]layer{{file("./lib/x/new")}}, "a a/b a/b/f lib t t/b t/x t/x/new"},
		"a folder after its files":         {[]layer{{file("lib/new"), dir("lib")}}, "a a/b a/b/f lib lib/new t t/b"},
		"an opaque root":                   {[]layer{{file("a/new"), file(opaque)}}, "a a/new"},
		"overlayfs's own whiteout":         {[]layer{{entry(tar.TypeChar, "a", "")}}, "lib t t/b"},
		"Docker on AUFS": {[]layer{{
			file(".wh..wh.aufs"), dir(".wh..wh.orph"), dir(".wh..wh.plnk"), file(".wh..wh.plnk/1.2"), entry(tar.TypeLink, "hard", ".wh..wh.plnk/1.2"), file(".wh.a"),
		}}, "hard lib t t/b"},
		"a hard link before its target": {[]layer{{entry(tar.TypeLink, "early", "late"), file("late"), file(".wh.a")}}, "early late lib t t/b"},
		"rare types": {[]layer{{
			entry(tar.TypeCont, "contiguous", ""), entry('V', "label", ""), entry('D', "dump", ""), file("dump/f"), entry('Z', "unknown", ""), file(".wh.a"),
			{Header: tar.Header{Typeflag: tar.TypeXGlobalHeader, Name: "global", PAXRecords: map[string]string{"comment": "a commit"}}},
		}}, "contiguous dump dump/f lib t t/b unknown"},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, namesIn(t, append([]layer{base}, c.layers...)...)) })
	}
}

func TestAHardLinkToNothingIsRefused(t *testing.T) {
	require.ErrorContains(t, newStore(t).add(entry(tar.TypeLink, "a", "b")), `"/a" is a hard link to "/b", which is no file of the image`)
}

func TestArchivesOfGNUTar(t *testing.T) {
	needRoot(t)
	source := t.TempDir()
	const script = `mkdir -m 2775 dir; truncate -s 64M dir/sparse; echo middle | dd of=dir/sparse bs=1M seek=32 conv=notrunc 2>&1
		echo text >$(printf '%0200d' 7); mkfifo fifo; ln -s $(printf '%0200d' 7) link; ln link hard; chown -h 3000000:7 link; touch -hd @1000 * dir/*`
	shell := exec.Command("sh", "-ec", script)
	shell.Dir = source
	require.NoError(t, shell.Run())
	want := read(t, source, map[uint64]*node{})
	for _, flags := range []string{"--format=gnu --label=label", "--format=gnu --incremental", "--format=pax --sparse-version=0.1", "--format=pax --sparse-version=1.0"} {
		archive, err := exec.Command("tar", append(strings.Fields(flags), "-C", source, "-cS", ".", "fifo", "hard")...).Output()
		require.NoError(t, err)
		s := newStore(t)
		require.NoError(t, s.unpack(bytes.NewReader(archive)), flags)
		got := read(t, s.parents[0], map[uint64]*node{})
		require.True(t, want.at("dir/sparse").Body == got.at("dir/sparse").Body, flags)
		body := want.at("dir/sparse").Body
		want.at("dir/sparse").Body = ""
		got.at("dir/sparse").Body = ""
		require.Equal(t, want.describe(), got.describe(), flags)
		want.at("dir/sparse").Body = body
		info, err := os.Stat(s.parents[0] + "/dir/sparse")
		require.NoError(t, err)
		require.Less(t, info.Sys().(*syscall.Stat_t).Blocks, int64(100), "it has its holes")
	}
}

func TestExtendedAttributes(t *testing.T) {
	const (
		netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		// acl is user::rwx,user:7:rwx,group::rwx,mask::rwx,other::rwx.
		acl = "\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x02\x00\x07\x00\x07\x00\x00\x00\x04\x00\x07\x00\xff\xff\xff\xff" +
			"\x10\x00\x07\x00\xff\xff\xff\xff\x20\x00\x07\x00\xff\xff\xff\xff"
	)
	with := func(file registry.File, name, value string) registry.File {
		file.Uid = 7
		file.PAXRecords = map[string]string{"SCHILY.xattr." + name: value}
		return file
	}
	s := newStore(t)
	require.NoError(t, s.add(
		with(registry.Program("ping", ""), "security.capability", netRaw), entry(tar.TypeLink, "ping6", "ping"),
		with(registry.Dir("shared"), "system.posix_acl_default", acl), registry.Text("shared/plain", ""),
		with(registry.Dir("steering"), "trusted.overlay.redirect", "/shared"),
		with(registry.Text("mac", ""), "com.apple.provenance", "x"), with(registry.Link("link", "mac"), note, "x")))
	for name, want := range map[string]string{"ping6": "security.capability\x00", "shared": "system.posix_acl_default\x00", "shared/plain": "", "steering": ""} {
		list := make([]byte, 100)
		n, err := unix.Llistxattr(filepath.Join(s.parents[0], name), list)
		require.NoError(t, err)
		require.Equal(t, want, strings.ReplaceAll(string(list[:n]), "security.selinux\x00", ""), name)
	}
}
