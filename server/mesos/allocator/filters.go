package allocator

import (
	"slices"
	"time"

	"tasklet/server/resources"
)

// maxFilters is for one client on one node. To forget one costs only an unwanted offer.
const maxFilters = 32

// Filters is what a client has declined on one node.
type Filters []filter

type filter struct {
	declined resources.List
	until    time.Time
}

// With adds a refusal of these resources, or of any part of them, for a time.
func (f Filters) With(declined resources.List, now time.Time, pause time.Duration) Filters {
	kept := slices.DeleteFunc(slices.Clone(f), func(old filter) bool { return !now.Before(old.until) })
	return append(kept[max(len(kept)+1-maxFilters, 0):], filter{declined, now.Add(pause)})
}

// refuse reports whether a filter that is still in force covers all of an offer. An offer with
// anything more is news to the client, and is made.
func (f Filters) refuse(offer resources.List, now time.Time) bool {
	return slices.ContainsFunc(f, func(f filter) bool {
		_, isMore := f.declined.Lacks(offer)
		return !isMore && now.Before(f.until)
	})
}
