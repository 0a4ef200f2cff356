package scheduler

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/api/footprint"
	"tasklet/api/mesos/recordio"
	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
)

func TestAnEventOfTooManyElementsIsRefused(t *testing.T) {
	master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = recordio.Write(w, []byte(`{"offers": {"offers": [`+strings.Repeat("{},", 1_000_000)+`{}]}}`))
	}))
	defer master.Close()
	request := &mesos.Call_Subscribe{FrameworkInfo: &mesos.FrameworkInfo{User: new(""), Name: new("n")}}
	_, err := Master{URL: master.URL, Encoding: wire.JSON}.Subscribe(t.Context(), request)
	require.ErrorIs(t, err, footprint.ErrTooLarge)
}
