package resources

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	pb "tasklet/api/tasklet/v1"
)

// jsonResource is Mesos's form. A json.Number may be in quotes, as protobuf writes large ones.
type jsonResource struct {
	Name, Type, Role string
	Scalar           *struct{ Value json.Number }
	Ranges           *struct {
		Range []struct{ Begin, End json.Number }
	}
	Set *struct{ Item []string }
}

func parseJSON(text string) (List, error) {
	var entries []jsonResource
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&entries); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", 1+strings.Count(text[:syntax.Offset-1], "\n"), err)
		}
		return nil, fmt.Errorf(`resources as JSON: %w; write an array such as [{"name":"cpus","scalar":{"value":4}}]`, err)
	}
	if rest := strings.TrimSpace(text[decoder.InputOffset():]); rest != "" {
		return nil, fmt.Errorf("resources as JSON: %.40q follows the array", rest)
	}
	var given []*pb.Resource
	for _, e := range entries {
		r, err := e.resource()
		if err != nil {
			return nil, fmt.Errorf("resource %.80q: %w", e.Name, err)
		}
		given = append(given, r)
	}
	return FromProto(given)
}

func (e jsonResource) resource() (*pb.Resource, error) {
	if e.Role != "" && e.Role != "*" {
		return nil, errReserved
	}
	name, err := canonicalName(e.Name)
	if err != nil {
		return nil, err
	}
	r := &pb.Resource{Name: name}
	switch {
	case e.Scalar != nil && e.Scalar.Value != "":
		scalar, err := ParseNumber(e.Scalar.Value.String())
		r.Value = &pb.Resource_Scalar{Scalar: scalar}
		return r, err
	case e.Ranges != nil:
		var spans []string
		for _, span := range e.Ranges.Range {
			whole := func(n json.Number) string { return strings.TrimSuffix(cmp.Or(n.String(), "null"), ".0") }
			spans = append(spans, whole(span.Begin)+"-"+whole(span.End))
		}
		ranges, err := parseRanges(strings.Join(spans, ","))
		r.Value = &pb.Resource_Ranges{Ranges: ranges}
		return r, err
	case e.Set != nil:
		r.Value = &pb.Resource_Set{Set: &pb.Set{Items: e.Set.Item}}
	}
	return r, nil
}
