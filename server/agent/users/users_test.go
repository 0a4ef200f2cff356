package users

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tasklet/runtime"
)

// host has three users, and no file of any.
type host struct{ runtime.DynamicUsers }

func (host) Range() runtime.UserRange { return runtime.UserRange{First: 70000, Last: 70002} }

func (host) Owners(string) (map[runtime.UserID]bool, error) { return map[runtime.UserID]bool{}, nil }

func TestARefreshKeepsUsersOnRecordAndThoseAllocatedMeanwhile(t *testing.T) {
	var during func()
	var onRecord []runtime.UserID
	pool := NewPool(host{}, "", func() []runtime.UserID {
		if during != nil {
			during()
		}
		return onRecord
	})
	allocate := func() runtime.UserID {
		id, err := pool.Allocate()
		require.NoError(t, err)
		return id
	}
	require.NoError(t, pool.Refresh())
	recorded := allocate()
	onRecord = append(onRecord, recorded)

	var late runtime.UserID
	during = func() { late = allocate() }
	pool.refreshAt = 0
	require.NoError(t, pool.Refresh())

	require.NotContains(t, []runtime.UserID{recorded, late}, allocate())
	_, err := pool.Allocate()
	require.Equal(t, codes.ResourceExhausted, status.Code(err))
}
