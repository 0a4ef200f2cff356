//go:build unix

package filecopy

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// plant makes a folder from words: "dir/", "file=text" and "link>target".
func plant(t *testing.T, words string) string {
	top := t.TempDir()
	for word := range strings.FieldsSeq(words) {
		if name, text, is := strings.Cut(word, "="); is {
			require.NoError(t, os.WriteFile(filepath.Join(top, name), []byte(text), 0o644))
		} else if name, target, is := strings.Cut(word, ">"); is {
			require.NoError(t, os.Symlink(target, filepath.Join(top, name)))
		} else {
			require.NoError(t, os.Mkdir(filepath.Join(top, word), 0o755))
		}
	}
	return top
}

// survey is the reverse of plant.
func survey(t *testing.T, top string) string {
	var words []string
	require.NoError(t, fs.WalkDir(os.DirFS(top), ".", func(name string, entry fs.DirEntry, err error) error {
		if target, linkErr := os.Readlink(filepath.Join(top, name)); linkErr == nil {
			words = append(words, name+">"+target)
		} else if entry.Type().IsRegular() {
			text, _ := os.ReadFile(filepath.Join(top, name))
			words = append(words, name+"="+string(text))
		} else if name != "." {
			words = append(words, name+"/")
		}
		return err
	}))
	return strings.Join(words, " ")
}

func confine(t *testing.T, top, seenAt string) Confined {
	root, err := os.OpenRoot(top)
	require.NoError(t, err)
	t.Cleanup(func() { _ = root.Close() })
	return Confined{Root: root, SeenAt: seenAt}
}

func copyTo(source Source, tree Tree, path string) error {
	var archive bytes.Buffer
	source.Open = (*os.Root).OpenFile
	if err := Pack(&archive, source); err != nil {
		return err
	}
	return Unpack(&archive, Destination{Tree: tree, Path: path, Name: Name(source.Path)})
}

func TestCopiesFollowDockersRules(t *testing.T) {
	const sources = "f=new d/ d/a=1 d/l>a l>f ld>d"
	for _, c := range []struct {
		from, to, before, after, refusal string
		follow                           bool
	}{
		{from: "f", to: "g", after: "g=new"},
		{from: "f", to: "g", before: "g=old", after: "g=new"},
		{from: "f", to: "x", before: "x/", after: "x/ x/f=new"},
		{from: "f", to: "x/", refusal: "no such directory"},
		{from: "f", to: "x/g", refusal: "does not exist"},
		{from: "f", to: ".", before: "f/", refusal: "a file cannot replace it"},
		{from: "f", to: "k", before: "g=old k>g", after: "g=new k>g"},
		{from: "f", to: ".", before: "f>g g=old", after: "f=new g=old"},
		{from: "f/", to: "g", refusal: "not a directory"},
		{from: "absent", to: "g", refusal: "no such file"},
		{from: "d", to: "x", after: "x/ x/a=1 x/l>a"},
		{from: "d/", to: "x/", after: "x/ x/a=1 x/l>a"},
		{from: "d", to: "x", before: "x/ x/d/ x/d/b=2", after: "x/ x/d/ x/d/a=1 x/d/b=2 x/d/l>a"},
		{from: "d/.", to: "x", before: "x/", after: "x/ x/a=1 x/l>a"},
		{from: "d/.", to: "x", after: "x/ x/a=1 x/l>a"},
		{from: "d", to: "g", before: "g=old", refusal: "a directory cannot replace it"},
		{from: "l", to: ".", after: "l>f"},
		{from: "l", to: ".", follow: true, after: "l=new"},
		{from: "ld", to: ".", follow: true, after: "ld/ ld/a=1 ld/l>a"},
		{from: "ld/a", to: ".", after: "a=1"},
	} {
		for _, upload := range []bool{true, false} {
			from, to := plant(t, sources), plant(t, c.before)
			var err error
			if upload {
				err = copyTo(Source{Tree: Local{}, Path: from + "/" + c.from, FollowLink: c.follow}, confine(t, to, to), c.to)
			} else {
				err = copyTo(Source{Tree: confine(t, from, from), Path: c.from, FollowLink: c.follow}, Local{}, to+"/"+c.to)
			}
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal, "%+v", c)
				require.Equal(t, c.before, survey(t, to), "%+v", c)
			} else {
				require.NoError(t, err, "%+v", c)
				require.Equal(t, c.after, survey(t, to), "%+v", c)
			}
		}
	}
}

func TestModesAndTimesAreKeptAndSpecialFilesAreNot(t *testing.T) {
	from, to := plant(t, "d/ d/run=x"), plant(t, "")
	then := time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	require.NoError(t, syscall.Mkfifo(from+"/d/fifo", 0o644))
	for _, name := range []string{"/d/run", "/d"} {
		require.NoError(t, os.Chmod(from+name, 0o751|fs.ModeSetuid))
		require.NoError(t, os.Chtimes(from+name, then, then))
	}
	require.NoError(t, copyTo(Source{Tree: Local{}, Path: from + "/d"}, Local{}, to))
	require.Equal(t, "d/ d/run=x", survey(t, to))
	for _, name := range []string{"/d/run", "/d"} {
		info, err := os.Stat(to + name)
		require.NoError(t, err)
		require.EqualValues(t, 0o751, info.Mode()&^fs.ModeDir)
		require.True(t, then.Equal(info.ModTime()))
	}

	// An open of the FIFO would wait for good.
	tree := confine(t, from, from)
	require.ErrorIs(t, copyTo(Source{Tree: tree, Path: "d/fifo"}, Local{}, to), errSpecial)
	require.Error(t, copyTo(Source{Tree: tree, Path: "d/fifo/."}, Local{}, to))
	require.ErrorIs(t, copyTo(Source{Tree: tree, Path: "d/run"}, tree, "d/fifo"), errSpecialOver)
	require.Error(t, copyTo(Source{Tree: tree, Path: "d/run"}, Local{}, from+"/d/fifo/x"))
	require.Error(t, copyTo(Source{Tree: Local{}, Path: from + "/d/fifo/."}, Local{}, to))
}

func TestNoLinkLeadsOutOfATree(t *testing.T) {
	host, local := plant(t, "secret=s"), plant(t, "f=new out/ out/secret=new")
	task := plant(t, "real/ real/a=1 abs>/real out>"+host+" up>../"+filepath.Base(host)+" file>"+host+"/secret")
	require.NoError(t, os.Symlink(task+"/real", task+"/own"))
	for seenAt, inside := range map[string]string{"": "abs/a", task: "own/a"} {
		tree := confine(t, task, seenAt)
		for _, path := range []string{"out/secret", "up/secret", "file", "../" + filepath.Base(host) + "/secret"} {
			require.Error(t, copyTo(Source{Tree: tree, Path: path, FollowLink: true}, Local{}, local), path)
			require.Error(t, copyTo(Source{Tree: Local{}, Path: local + "/f"}, tree, path), path)
		}
		require.Error(t, copyTo(Source{Tree: Local{}, Path: local + "/out"}, tree, "."))
		require.NoError(t, copyTo(Source{Tree: tree, Path: inside}, Local{}, local))
	}
	require.Equal(t, "secret=s", survey(t, host))
	require.Equal(t, "a=1 f=new out/ out/secret=new", survey(t, local))
}

func archiveOf(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, header := range headers {
		header.Mode = 0o755
		require.NoError(t, writer.WriteHeader(&header))
		_, err := writer.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return &archive
}

func TestAnArchiveReachesOnlyWhatWasAskedFor(t *testing.T) {
	dir := tar.Header{Typeflag: tar.TypeDir, Name: "d/"}
	for name, headers := range map[string][]tar.Header{
		"a second file":     {{Name: "d", Size: 1}, {Name: "beside", Size: 1}},
		"a second name":     {dir, {Name: "beside", Size: 1}},
		"dots":              {dir, {Name: "d/../beside", Size: 1}},
		"a link of its own": {dir, {Typeflag: tar.TypeSymlink, Name: "d/up", Linkname: ".."}, {Name: "d/up/beside", Size: 1}},
		"a hard link":       {dir, {Typeflag: tar.TypeLink, Name: "d/l", Linkname: "beside"}},
		"a device":          {dir, {Typeflag: tar.TypeBlock, Name: "d/disk"}},
	} {
		to := plant(t, "beside=old")
		require.Error(t, Unpack(archiveOf(t, headers...), Destination{Tree: Local{}, Path: to, Name: "d"}), name)
		require.True(t, strings.HasPrefix(survey(t, to), "beside=old d"), name)
	}
}

func TestAnyArchiveIsUnpackedInAFolder(t *testing.T) {
	to := plant(t, "")
	archive := archiveOf(t, tar.Header{Name: "/a/b/f", Size: 1}, tar.Header{Name: "./g", Size: 2}, tar.Header{Typeflag: tar.TypeLink, Name: "h", Linkname: "./g"})
	require.NoError(t, Unpack(archive, Destination{Tree: Local{}, Path: to}))
	require.Equal(t, "a/ a/b/ a/b/f=x g=xx h=xx", survey(t, to))

	cut := archiveOf(t, tar.Header{Name: "g", Size: 5000})
	cut.Truncate(3000)
	require.ErrorContains(t, Unpack(cut, Destination{Tree: Local{}, Path: to}), "not a whole tar archive")
	require.ErrorContains(t, Unpack(strings.NewReader("some text"), Destination{Tree: Local{}, Path: to}), "not a whole tar archive")
	require.Equal(t, "a/ a/b/ a/b/f=x g=xx h=xx", survey(t, to), "the old file stays, and no draft")
}
