package history

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "tasklet/api/tasklet/v1"
)

func task(id string, created int64) *pb.Task {
	return &pb.Task{FrameworkId: "f", Incarnation: strconv.FormatInt(created, 10), Spec: &pb.TaskSpec{Id: id}, CreateTime: &timestamppb.Timestamp{Seconds: created}}
}

// This path and text are what version 1 stores. They must open in every later release.
func TestVersion1Opens(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	path := filepath.Join(s.Dir, "53/534b5b15f74fc29869f2f357/result.json")
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(`{"version":1,"task":{"frameworkId":"f","spec":{"id":"t"},"status":{"state":"TASK_FAILED","exitCode":42}}}`), 0o600))
	got, err := s.Get(KeyOf("f", "t"))
	require.NoError(t, err)
	require.EqualValues(t, 42, got.GetStatus().GetExitCode())

	require.NoError(t, os.Truncate(path, 0))
	_, err = s.Get(KeyOf("f", "t"))
	require.ErrorContains(t, err, "damaged")
}

func TestAnEarlierIncarnationDoesNotReplaceALater(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	for _, created := range []int64{1, 3, 2} {
		require.NoError(t, s.Put(task("t", created)))
	}
	got, err := s.Get(KeyOf("f", "t"))
	require.NoError(t, err)
	require.Equal(t, "3", got.GetIncarnation())
}

func TestKeysComeOnceAndInOrder(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	var want, got []Key
	for i := range 100 {
		require.NoError(t, s.Put(task(strconv.Itoa(i), 1)))
		want = append(want, KeyOf("f", strconv.Itoa(i)))
	}
	for after := Key(""); len(got) < len(want); after = got[len(got)-1] {
		page, err := s.KeysAfter(after, 1)
		require.NoError(t, err)
		require.Len(t, page, 1)
		got = append(got, page...)
	}
	slices.Sort(want)
	require.Equal(t, want, got)
}

func TestCredentialsInAStoredResultAreNotShown(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	const url = "https://me:canary@host/a?sig=canary"
	stored := task("t", 1)
	stored.Spec.Uris = []*pb.Uri{{Value: url}}
	stored.Status = &pb.Status{Message: "GET request to " + url + ": 403 Forbidden"}
	stored.Timeline = []*pb.Status{stored.GetStatus()}
	require.NoError(t, s.Put(stored))
	got, err := s.Get(KeyOf("f", "t"))
	require.NoError(t, err)
	require.NotContains(t, got.String(), "canary")
	require.Equal(t, "GET request to https://REDACTED@host/a?REDACTED: 403 Forbidden", got.GetStatus().GetMessage())
}
