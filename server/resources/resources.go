// Package resources parses Mesos resources and attributes, and does exact arithmetic on them.
// Scalars are whole thousandths, so that no sum drifts. It is pure, and taskletd, tasklet-mesos and
// taskctl all use it.
package resources

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// The resources that have a meaning of their own.
const (
	CPUs  = "cpus"
	Mem   = "mem"
	Disk  = "disk"
	GPUs  = "gpus"
	Ports = "ports"
)

// Kind is the type of a resource's value.
type Kind string

// The kinds.
const (
	Scalar Kind = "a number"
	Ranges Kind = "ranges"
	Items  Kind = "a set"
)

// Milli is a scalar in whole thousandths.
type Milli int64

// Float returns the scalar in whole units.
func (m Milli) Float() float64 { return float64(m) / 1000 }

func (m Milli) String() string { return strconv.FormatFloat(m.Float(), 'f', -1, 64) }

// Bytes converts an amount of MiB. The whole MiB and the thousandths are converted apart, since the
// largest amounts would otherwise overflow.
func (m Milli) Bytes() int64 { return int64(m)/1000<<20 + int64(m)%1000<<20/1000 }

// Range includes both ends.
type Range struct{ Begin, End uint64 }

// Resource has one value, by its Kind. Ranges and Items are sorted and distinct.
type Resource struct {
	Name   string
	Kind   Kind
	Scalar Milli
	Ranges []Range
	Items  []string
}

// List has resources of distinct names, sorted by name. It is never changed.
type List []Resource

// Get returns a zero Resource for a name that is absent.
func (l List) Get(name string) Resource {
	if i, found := slices.BinarySearchFunc(l, name, func(r Resource, name string) int { return cmp.Compare(r.Name, name) }); found {
		return l[i]
	}
	return Resource{}
}

// Where returns the resources that are wanted.
func (l List) Where(wanted func(Resource) bool) List {
	return slices.DeleteFunc(slices.Clone(l), func(r Resource) bool { return !wanted(r) })
}

// NonEmpty leaves out the resources of which there is none.
func (l List) NonEmpty() List { return l.Where(func(r Resource) bool { return !r.Empty() }) }

// Add is Sum for lists that are at hand.
func Add(lists ...List) List { return Sum(slices.Values(lists)) }

// Sum adds lists up.
func Sum(lists iter.Seq[List]) List {
	var sum List
	for list := range lists {
		for i := range list {
			r := &list[i]
			at := 0
			for at < len(sum) && sum[at].Name != r.Name {
				at++
			}
			if at == len(sum) {
				sum = append(sum, Resource{Name: r.Name, Kind: r.Kind})
			}
			total := &sum[at]
			total.Scalar += r.Scalar
			total.Ranges = append(total.Ranges, r.Ranges...)
			total.Items = append(total.Items, r.Items...)
		}
	}
	return normalize(sum)
}

func normalize(list List) List {
	for i := range list {
		list[i].Ranges = coalesce(list[i].Ranges)
		slices.Sort(list[i].Items)
		list[i].Items = slices.Compact(list[i].Items)
	}
	slices.SortFunc(list, func(a, b Resource) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// coalesce sorts ranges in place, and joins those that overlap or touch.
func coalesce(ranges []Range) []Range {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.Begin, b.Begin) })
	var merged []Range
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && (r.Begin <= merged[last].End || r.Begin-1 == merged[last].End) {
			merged[last].End = max(merged[last].End, r.End)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// Minus returns what is left of each resource of l, which is never negative.
func (l List) Minus(other List) List {
	left := make(List, len(l))
	for i, r := range l {
		taken := other.Get(r.Name)
		left[i] = Resource{
			Name:   r.Name,
			Kind:   r.Kind,
			Scalar: max(r.Scalar-taken.Scalar, 0),
			Ranges: cutRanges(r.Ranges, taken.Ranges),
		}
		for _, item := range r.Items {
			if _, found := slices.BinarySearch(taken.Items, item); !found {
				left[i].Items = append(left[i].Items, item)
			}
		}
	}
	return left
}

// cutRanges returns what is in ranges and not in cuts. Both must be coalesced, so that one pass is
// enough.
func cutRanges(ranges, cuts []Range) []Range {
	var left []Range
next:
	for _, r := range ranges {
		for ; len(cuts) > 0 && cuts[0].Begin <= r.End; cuts = cuts[1:] {
			cut := cuts[0]
			if cut.Begin > r.Begin {
				left = append(left, Range{r.Begin, cut.Begin - 1})
			}
			if cut.End >= r.End {
				continue next
			}
			r.Begin = max(r.Begin, cut.End+1)
		}
		left = append(left, r)
	}
	return left
}

// Lacks returns a resource of request that l does not wholly have.
func (l List) Lacks(request List) (Resource, bool) {
	for i, short := range request.Minus(l) {
		if !short.Empty() {
			return request[i], true
		}
	}
	return Resource{}, false
}

// Empty reports whether there is none of r.
func (r Resource) Empty() bool { return r.Scalar == 0 && len(r.Ranges) == 0 && len(r.Items) == 0 }

// Value writes the amount as Parse reads it.
func (r Resource) Value() string {
	switch r.Kind {
	case Ranges:
		parts := make([]string, len(r.Ranges))
		for i, span := range r.Ranges {
			parts[i] = fmt.Sprintf("%d-%d", span.Begin, span.End)
		}
		return "[" + strings.Join(parts, ",") + "]"
	case Items:
		return "{" + strings.Join(r.Items, ",") + "}"
	default:
		return r.Scalar.String()
	}
}

func (l List) String() string {
	parts := make([]string, len(l))
	for i, r := range l {
		parts[i] = r.Name + ":" + r.Value()
	}
	return strings.Join(parts, ";")
}

// WithDefaults adds what Mesos would detect for each standard resource that l omits.
func (l List) WithDefaults(cpus int, memoryBytes, diskBytes uint64) List {
	// As in Mesos, the host keeps a fixed reserve, or half of what it has if that is less.
	spare := func(bytes, reserve uint64) Milli { return Milli(bytes-min(reserve, bytes/2)) >> 20 * 1000 }
	all := slices.Clone(l)
	for _, r := range []Resource{
		{Name: CPUs, Kind: Scalar, Scalar: Milli(cpus) * 1000},
		{Name: Mem, Kind: Scalar, Scalar: spare(memoryBytes, 1<<30)},
		{Name: Disk, Kind: Scalar, Scalar: spare(diskBytes, 5<<30)},
		{Name: Ports, Kind: Ranges, Ranges: []Range{{31000, 32000}}},
	} {
		if l.Get(r.Name).Name == "" {
			all = append(all, r)
		}
	}
	return normalize(all)
}
