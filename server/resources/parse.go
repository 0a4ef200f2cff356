package resources

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/docker/go-units"

	pb "tasklet/api/tasklet/v1"
)

const (
	// maxTextBytes limits the text of a list of resources or attributes.
	maxTextBytes  = 1 << 20
	maxAttributes = 4096
)

func checkLength(text, what string) error {
	if len(text) > maxTextBytes {
		return fmt.Errorf("the %s take %d bytes, over the limit of %d MiB", what, len(text), maxTextBytes>>20)
	}
	return nil
}

var errReserved = errors.New("reservations for a role are not supported; leave the role out")

// Parse reads resources in Mesos's text form, such as
// "cpus:4;mem:8Gi;ports:[8000-8100];lanes:{x,y}", or as its JSON array.
func Parse(text string) (List, error) {
	if err := checkLength(text, "resources"); err != nil {
		return nil, err
	}
	text = unwrap(text)
	if strings.HasPrefix(strings.TrimSpace(text), "[") {
		return parseJSON(text)
	}
	pairs, err := splitPairs(text, "resource", "cpus:4")
	if err != nil {
		return nil, err
	}
	var given []*pb.Resource
	for _, p := range pairs {
		r, err := ParseResource(p.name, p.value)
		if err != nil {
			return nil, fmt.Errorf("resource %.80q: %w", p.name, err)
		}
		given = append(given, r)
	}
	return FromProto(given)
}

// comment begins a line, or follows a space.
var comment = regexp.MustCompile(`(?m)(^|[ \t])#.*`)

// unwrap drops what comes with a flag's text but is not of it: the byte order
// mark of $(cat FILE), quotes that no shell took off, and comments.
func unwrap(text string) string {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
	if strings.HasPrefix(strings.TrimSpace(text), "[") { // JSON, whose strings may have anything
		return text
	}
	return unquote(comment.ReplaceAllString(text, ""))
}

func unquote(text string) string {
	for _, quote := range []string{`"`, "'"} {
		if inner, ok := between(strings.TrimSpace(text), quote, quote); ok && !strings.Contains(inner, quote) {
			return inner
		}
	}
	return text
}

type pair struct{ name, value string }

func splitPairs(text, what, example string) ([]pair, error) {
	var pairs []pair
	for line := range strings.Lines(text) {
		for _, entry := range splitTrimmed(line, ";") {
			name, value, _ := strings.Cut(entry, ":")
			p := pair{strings.TrimSpace(name), strings.TrimSpace(value)}
			if p.name == "" || p.value == "" {
				return nil, fmt.Errorf("%s %.80q: write it as name:value, such as %s, with ; between them", what, entry, example)
			}
			if strings.ContainsFunc(p.name, isStray) {
				return nil, fmt.Errorf("%s %+.80q: its name has a quote or an invisible character; type it again", what, p.name)
			}
			if strings.HasPrefix(p.name, "#") || strings.HasPrefix(p.name, "[") {
				return nil, fmt.Errorf("%s %.80q: its name cannot begin with # or [; a comment needs a space before its #", what, p.name)
			}
			pairs = append(pairs, p)
		}
	}
	return pairs, nil
}

func isStray(r rune) bool {
	return unicode.In(r, unicode.Cf, unicode.Quotation_Mark)
}

func splitTrimmed(text, separator string) []string {
	var parts []string
	for part := range strings.SplitSeq(text, separator) {
		part = strings.TrimSpace(part)
		if part != "" {
			parts = append(parts, part)
		}
	}
	return parts
}

func between(text, open, closing string) (string, bool) {
	if len(text) < len(open)+len(closing) || !strings.HasPrefix(text, open) || !strings.HasSuffix(text, closing) {
		return text, false
	}
	return text[len(open) : len(text)-len(closing)], true
}

// canonicalName keeps a misspelling from becoming a new resource beside a detected one.
func canonicalName(name string) (string, error) {
	name = strings.TrimSuffix(strings.TrimSpace(name), "(*)")
	lower := strings.ToLower(name)
	if meant, ok := map[string]string{"cpu": CPUs, "memory": Mem, "port": Ports, "gpu": GPUs}[lower]; ok {
		return "", fmt.Errorf("it is spelt %.80q", meant)
	}
	if _, standard := standardKinds[lower]; standard {
		return lower, nil
	}
	if strings.HasSuffix(name, ")") {
		return "", errReserved
	}
	return name, nil
}

// ParseResource reads one value of the text form. FromProto judges it.
func ParseResource(name, value string) (*pb.Resource, error) {
	name, err := canonicalName(name)
	if err != nil {
		return nil, err
	}
	if err := checkLength(value, "resources"); err != nil {
		return nil, err
	}
	value = unquote(strings.TrimSpace(value))
	if !strings.HasSuffix(value, "}") && strings.Contains(value, ":") {
		return nil, fmt.Errorf("%.80q is not a number, ranges or a set; put ; between resources", value)
	}
	if inner, ok := between(value, "{", "}"); ok {
		return &pb.Resource{Name: name, Value: &pb.Resource_Set{Set: &pb.Set{Items: splitTrimmed(inner, ",")}}}, nil
	}
	if inner, ok := between(value, "[", "]"); ok || name == Ports {
		ranges, err := parseRanges(inner)
		return &pb.Resource{Name: name, Value: &pb.Resource_Ranges{Ranges: ranges}}, err
	}
	parse := ParseNumber
	switch name {
	case Mem, Disk:
		parse = ParseMiB
	case CPUs:
		parse = ParseCPUs
	}
	scalar, err := parse(value)
	return &pb.Resource{Name: name, Value: &pb.Resource_Scalar{Scalar: scalar}}, err
}

func parseRanges(text string) (*pb.Ranges, error) {
	ranges := &pb.Ranges{}
	for _, part := range splitTrimmed(text, ",") {
		first, last, isSpan := strings.Cut(part, "-")
		if !isSpan {
			last = first
		}
		begin, err1 := strconv.ParseUint(strings.TrimSpace(first), 10, 64)
		end, err2 := strconv.ParseUint(strings.TrimSpace(last), 10, 64)
		if err1 != nil || err2 != nil {
			return nil, fmt.Errorf("%.80q is not a range such as 8000-8100", part)
		}
		ranges.Ranges = append(ranges.Ranges, &pb.Range{Begin: begin, End: end})
	}
	return ranges, nil
}

// ParseNumber reads a decimal number. "inf" is one too.
func ParseNumber(text string) (float64, error) {
	value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil {
		return 0, fmt.Errorf("%.80q is not a number such as 4 or 0.5", text)
	}
	return value, nil
}

// ParseCPUs reads a number, or thousandths as Kubernetes writes them: 500m is 0.5.
func ParseCPUs(text string) (float64, error) {
	if digits, ok := strings.CutSuffix(strings.TrimSpace(text), "m"); ok {
		if milli, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 32); err == nil {
			return float64(milli) / 1000, nil
		}
	}
	return ParseNumber(text)
}

// ParseMiB reads a size. A bare number is MiB, and all units are binary: 512,
// 512M, 512MB, 512Mi and 512MiB are the same.
func ParseMiB(text string) (float64, error) {
	if value, err := ParseNumber(text); err == nil {
		return value, nil
	}
	size := strings.ToLower(strings.Join(strings.Fields(text), " "))
	if strings.HasSuffix(size, "i") {
		size += "b"
	}
	bytes, err := units.RAMInBytes(size)
	if err != nil {
		return 0, fmt.Errorf("%.80q is not a size such as 512Mi or 2Gi", text)
	}
	return float64(bytes) / (1 << 20), nil
}

// ParseAttributes reads Mesos's text form, such as "rack:a;level:3".
func ParseAttributes(text string) ([]*pb.Attribute, error) {
	if err := checkLength(text, "attributes"); err != nil {
		return nil, err
	}
	pairs, err := splitPairs(unwrap(text), "attribute", "rack:a")
	if err != nil {
		return nil, err
	} else if len(pairs) > maxAttributes {
		return nil, fmt.Errorf("%d attributes are over the limit of %d", len(pairs), maxAttributes)
	}
	var all []*pb.Attribute
	given := map[string]bool{}
	for _, p := range pairs {
		attribute, err := ParseAttribute(p.name, p.value)
		if err != nil {
			return nil, err
		}
		if given[p.name] {
			return nil, fmt.Errorf("attribute %.80q: it is given twice", p.name)
		}
		given[p.name] = true
		all = append(all, attribute)
	}
	return all, nil
}

// ParseAttribute reads a value as ranges, a number or else text.
func ParseAttribute(name, value string) (*pb.Attribute, error) {
	attribute := &pb.Attribute{Name: name, Value: &pb.Attribute_Text{Text: value}}
	if _, ok := between(value, "{", "}"); ok {
		return nil, fmt.Errorf("attribute %.80q: it cannot be a set", name)
	}
	if inner, ok := between(value, "[", "]"); ok {
		given, err := parseRanges(inner)
		ranges, err2 := rangesFromProto(given)
		if err := errors.Join(err, err2); err != nil {
			return nil, fmt.Errorf("attribute %.80q: %w", name, err)
		}
		attribute.Value = &pb.Attribute_Ranges{Ranges: rangesToProto(ranges)}
	} else if number, err := ParseNumber(value); err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
		attribute.Value = &pb.Attribute_Scalar{Scalar: number}
	}
	return attribute, nil
}

// AttributeValue writes a value as ParseAttribute reads it.
func AttributeValue(a *pb.Attribute) string {
	switch value := a.GetValue().(type) {
	case *pb.Attribute_Scalar:
		return strconv.FormatFloat(value.Scalar, 'f', -1, 64)
	case *pb.Attribute_Ranges:
		ranges, _ := rangesFromProto(value.Ranges)
		return Resource{Kind: Ranges, Ranges: ranges}.Value()
	default:
		return a.GetText()
	}
}
