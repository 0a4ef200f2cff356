package ports

import (
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/server/model"
)

func TestAnEndedOwnersPortIsAdmittedButAwaited(t *testing.T) {
	web := model.Published{Holder: "the task web", Ports: []runtime.PortMapping{{HostPort: 8080, Protocol: "tcp"}}}
	request := web.Resources()
	var table Table
	table.Add("web", web)
	require.ErrorContains(t, table.CheckPublishing(web.Ports), "the task web")
	require.ErrorContains(t, table.CheckReserving(request, "other"), "the task web")
	require.NoError(t, table.CheckReserving(request, "web"))
	require.Empty(t, table.PendingRemovals(web.Ports, nil))

	table.SetEnded("web", true)
	require.NoError(t, table.CheckPublishing(web.Ports))
	require.NoError(t, table.CheckReserving(request, "other"))
	require.Len(t, table.PendingRemovals(nil, request), 1)
	pending := table.PendingRemovals(web.Ports, nil)
	require.Len(t, pending, 1)

	table.Remove("web")
	select {
	case <-pending[0]:
	default:
		t.Fatal("the next owner still waits")
	}
}
