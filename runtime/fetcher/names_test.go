package fetcher_test

import (
	goruntime "runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tasklet/runtime/fetcher"
)

func TestNamesThatCollideAreRefused(t *testing.T) {
	from := func(path string) fetcher.URI { return fetcher.URI{Value: "http://127.0.0.1/" + path, Extract: true} }
	to := func(name string) fetcher.URI {
		return fetcher.URI{Value: "http://127.0.0.1/any", OutputFile: name, Extract: true}
	}
	pairs := [][2]fetcher.URI{
		{from("get?id=1"), from("get?id=2")},
		{from("one/a.tgz"), from("two/a.tgz")},
		{from("a"), to("a")},
		{to("b/a"), to("./b//c/../a")},
		{from("b"), to("b/c/a")},
		{from("a"), from("a.gz")},
		{to("one/a.gz"), to("two/a.GZ")},
		{from("b.gz"), to("b/a")},
	}
	byCase := [2]fetcher.URI{to("b/a"), to("B/A")}
	if goruntime.GOOS == "windows" {
		pairs = append(pairs, byCase, [2]fetcher.URI{to("a"), to("a.")})
	} else {
		require.NoError(t, fetcher.Check(byCase[:]))
	}
	for _, pair := range pairs {
		for _, uris := range [][]fetcher.URI{{pair[0], from("other"), pair[1]}, {pair[1], from("other"), pair[0]}} {
			assert.Regexp(t, "^URIs 1 and 3 .* another output_file$", fetcher.Check(uris), "%+v", uris)
		}
	}
	require.ErrorContains(t, fetcher.Check([]fetcher.URI{to("a/a.gz")}), "another output_file")
	require.NoError(t, fetcher.Check([]fetcher.URI{to("b/a"), to("b/c/a"), from("a"), {Value: "http://127.0.0.1/a.gz"}}))
}

func TestOnlyWhatAnArchiveGaveMayBeReplaced(t *testing.T) {
	base := archive(t, "base.tar", tarOf(t, file("a", "base"), file("b", "base"), file("c", "base")))
	patch := archive(t, "patch.zip", zipOf(t, file("b", "patch")))
	own := fetcher.URI{Value: localFile(t, "c", "own")}
	got := mustFetch(t, plain(), base, patch, own)
	require.Equal(t, []string{"base", "patch", "own"}, []string{got["a"], got["b"], got["c"]})

	for _, first := range []fetcher.URI{own, archive(t, "c.gz", gzipped(t, "own"))} {
		sandbox, err := fetch(t, plain(), first, base)
		require.ErrorContains(t, err, `"c" would replace an earlier URI's file`)
		require.Equal(t, "own", files(t, sandbox)["c"])
	}
}
