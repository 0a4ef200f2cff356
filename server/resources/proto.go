package resources

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	pb "tasklet/api/tasklet/v1"
)

const (
	// maxScalar keeps sums, and sizes in bytes, within 63 bits.
	maxScalar = 1e12
	// MaxNames limits the kinds of resource in one list.
	MaxNames = 64
)

var standardKinds = map[string]Kind{CPUs: Scalar, Mem: Scalar, Disk: Scalar, GPUs: Scalar, Ports: Ranges}

// ToMilli rounds a scalar to thousandths.
func ToMilli(value float64) (Milli, error) {
	milli := math.Round(value * 1000)
	switch {
	case math.IsNaN(value):
		return 0, errors.New("NaN is not an amount")
	case value < 0:
		return 0, fmt.Errorf("%v is negative", value)
	case value > maxScalar:
		return 0, fmt.Errorf("%v is over the limit of %v", value, maxScalar)
	case value > 0 && milli == 0:
		return 0, fmt.Errorf("%v is under the smallest amount, 0.001", value)
	}
	return Milli(milli), nil
}

// FromProto checks resources as a client gives them.
func FromProto(given []*pb.Resource) (List, error) {
	if len(given) > MaxNames {
		return nil, fmt.Errorf("%d resources are over the limit of %d", len(given), MaxNames)
	}
	var list List
	for _, p := range given {
		r, err := fromProto(p)
		if err == nil && slices.ContainsFunc(list, func(other Resource) bool { return other.Name == r.Name }) {
			err = errors.New("it is given twice")
		}
		if err != nil {
			return nil, fmt.Errorf("resource %.80q: %w", p.GetName(), err)
		}
		list = append(list, r)
	}
	return normalize(list), nil
}

func fromProto(p *pb.Resource) (r Resource, err error) {
	r.Name = p.GetName()
	switch value := p.GetValue().(type) {
	case *pb.Resource_Scalar:
		r.Kind = Scalar
		r.Scalar, err = ToMilli(value.Scalar)
	case *pb.Resource_Ranges:
		r.Kind = Ranges
		r.Ranges, err = rangesFromProto(value.Ranges)
	case *pb.Resource_Set:
		r.Kind = Items
		r.Items = slices.Clone(value.Set.GetItems())
		if i := slices.IndexFunc(r.Items, func(item string) bool { return !isWord(item, ";,{}") }); i >= 0 {
			err = fmt.Errorf("the item %.80q is empty or has a control character or one of ;,{}", r.Items[i])
		}
	default:
		err = errors.New("it has no value")
	}
	switch kind, standard := standardKinds[r.Name]; {
	case err != nil:
	case !isWord(r.Name, ";:(), "):
		err = errors.New("a name must not be empty, or have a space, a control character or one of ;:(),")
	case standard && kind != r.Kind:
		err = fmt.Errorf("it must be %s, not %s", kind, r.Kind)
	case r.Name == GPUs && r.Scalar%1000 != 0:
		err = errors.New("it must be a whole number")
	case r.Name == Ports && slices.ContainsFunc(r.Ranges, func(span Range) bool { return span.End > math.MaxUint16 }):
		err = errors.New("ports end at 65535")
	}
	return r, err
}

func isWord(text, forbidden string) bool {
	return text != "" && !strings.ContainsAny(text, forbidden) && !strings.ContainsFunc(text, unicode.IsControl)
}

func rangesFromProto(p *pb.Ranges) ([]Range, error) {
	var ranges []Range
	for _, span := range p.GetRanges() {
		if span.GetBegin() > span.GetEnd() {
			return nil, fmt.Errorf("the range %d-%d ends before it begins", span.GetBegin(), span.GetEnd())
		}
		ranges = append(ranges, Range{span.GetBegin(), span.GetEnd()})
	}
	return coalesce(ranges), nil
}

func rangesToProto(ranges []Range) *pb.Ranges {
	p := &pb.Ranges{}
	for _, span := range ranges {
		p.Ranges = append(p.Ranges, &pb.Range{Begin: span.Begin, End: span.End})
	}
	return p
}

// Proto converts the list.
func (l List) Proto() []*pb.Resource {
	all := make([]*pb.Resource, len(l))
	for i, r := range l {
		all[i] = &pb.Resource{Name: r.Name}
		switch r.Kind {
		case Scalar:
			all[i].Value = &pb.Resource_Scalar{Scalar: r.Scalar.Float()}
		case Ranges:
			all[i].Value = &pb.Resource_Ranges{Ranges: rangesToProto(r.Ranges)}
		case Items:
			all[i].Value = &pb.Resource_Set{Set: &pb.Set{Items: r.Items}}
		}
	}
	return all
}
