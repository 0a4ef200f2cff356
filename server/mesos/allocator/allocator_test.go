package allocator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/server/resources"
)

var now = time.Unix(1000, 0)

func list(t *testing.T, text string) resources.List {
	parsed, err := resources.Parse(text)
	require.NoError(t, err)
	return parsed
}

func sharesOf(total resources.List) *Shares {
	amounts := Amounts{}
	amounts.Add(total)
	return NewShares(amounts)
}

// fill has each client launch one task from every offer, until none fits.
func fill(t *testing.T, total string, wants map[Client]string) map[string]int {
	free := list(t, total)
	shares, launched := sharesOf(free), map[string]int{}
	candidates := map[Client]*Candidate{}
	for client := range wants {
		candidates[client] = &Candidate{Client: client}
	}
	for turn := uint64(1); ; turn++ {
		var all []Candidate
		for _, candidate := range candidates {
			all = append(all, *candidate)
		}
		grant, ok := Allocate(free, all, now, func() *Shares { return shares })
		if !ok {
			return launched
		}
		candidate, task := candidates[grant.Client], list(t, wants[grant.Client])
		candidate.LastOffer = turn
		if _, lacks := grant.Resources.Lacks(task); lacks {
			candidate.Refused = candidate.Refused.With(grant.Resources, now, time.Minute)
			continue
		}
		free = free.Minus(task)
		shares.Add(grant.Client, task)
		launched[grant.Framework]++
	}
}

func TestDominantSharesEvenOut(t *testing.T) {
	// a is bound by memory and b by CPUs; each ends with two thirds of its own.
	require.Equal(t, map[string]int{"a": 3, "b": 2},
		fill(t, "cpus:9;mem:18Gi", map[Client]string{{"a", "*"}: "cpus:1;mem:4Gi", {"b", "*"}: "cpus:3;mem:1Gi"}))
}

func TestRolesShareBeforeTheirFrameworksDo(t *testing.T) {
	require.Equal(t, map[string]int{"alone": 6, "one": 3, "two": 3},
		fill(t, "cpus:12", map[Client]string{{"alone", "web"}: "cpus:1", {"one", "batch"}: "cpus:1", {"two", "batch"}: "cpus:1"}))
}

func TestEqualsTakeTurns(t *testing.T) {
	free := list(t, "cpus:1")
	grant, _ := Allocate(free, []Candidate{{Client: Client{"a", "*"}, LastOffer: 2}, {Client: Client{"b", "*"}, LastOffer: 1}}, now, func() *Shares { return sharesOf(free) })
	require.Equal(t, "b", grant.Framework)
}

func TestWhatIsOffered(t *testing.T) {
	offered := func(free string, candidate Candidate, at time.Time) string {
		grant, _ := Allocate(list(t, free), []Candidate{candidate}, at, nil)
		return grant.Resources.String()
	}
	require.Empty(t, offered("cpus:0.009;mem:31;disk:100", Candidate{}, now))
	require.Equal(t, "mem:32", offered("cpus:0;mem:32", Candidate{}, now))
	require.Equal(t, "cpus:1", offered("cpus:1;gpus:1", Candidate{}, now))
	require.Equal(t, "cpus:1;gpus:1", offered("cpus:1;gpus:1", Candidate{GPUs: true}, now))

	candidate := Candidate{Refused: Filters{}.With(list(t, "cpus:2;ports:[1-5]"), now, time.Second)}
	require.Empty(t, offered("cpus:1;ports:[2-3];gpus:1", candidate, now))
	require.NotEmpty(t, offered("cpus:1;ports:[2-6]", candidate, now))
	require.NotEmpty(t, offered("cpus:1", candidate, now.Add(time.Second)))
}

func TestFiltersAreBounded(t *testing.T) {
	var filters Filters
	for range 10 * maxFilters {
		filters = filters.With(list(t, "cpus:1"), now, time.Hour)
	}
	require.Len(t, filters, maxFilters)
	require.Len(t, filters.With(nil, now.Add(time.Hour), time.Second), 1)
}
