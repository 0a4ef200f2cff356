// Package timespan reads lengths of time as people write them, for the flags and files of taskletd,
// tasklet-mesos and taskctl. It is pure.
package timespan

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	part  = regexp.MustCompile(`^\s*(\d+\.?\d*|\.\d+)\s*([a-zµ]+)\s*`)
	units = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": day, "day": day, "w": 7 * day, "week": 7 * day,
	}
)

// Parse takes Go's form (1m30s) and Mesos's (90secs, 1weeks). Each number needs a unit.
func Parse(text string) (total time.Duration, err error) {
	rest := strings.TrimPrefix(strings.ToLower(strings.Join(strings.Fields(text), " ")), "+")
	if strings.HasPrefix(rest, "-") {
		return 0, fmt.Errorf("%.80q is negative; give a time such as 500ms, 3s or 2m", text)
	}
	for first := true; first || rest != ""; first = false {
		match := part.FindStringSubmatch(rest)
		var unit time.Duration
		if match != nil {
			unit = units[match[2]]
			if unit == 0 && len(match[2]) > 2 {
				unit = units[strings.TrimSuffix(match[2], "s")]
			}
		}
		if unit == 0 {
			return 0, fmt.Errorf("%.80q is not a time such as 500ms, 3s or 2m", text)
		}
		count, _ := strconv.ParseFloat(match[1], 64)
		span := math.Round(count * float64(unit))
		if float64(total)+span >= math.MaxInt64 {
			return 0, fmt.Errorf("%.80q is over the longest time, 292 years", text)
		}
		total += time.Duration(span)
		rest = rest[len(match[0]):]
	}
	return total, nil
}

// Flag returns a flag's value that sets into, which begins as initial.
func Flag(into *time.Duration, initial time.Duration) *Value {
	*into = initial
	return (*Value)(into)
}

// Value is a time as a flag.
type Value time.Duration

// Set parses text.
func (v *Value) Set(text string) error {
	span, err := Parse(text)
	*v = Value(span)
	return err
}

func (v *Value) String() string { return time.Duration(*v).String() }

// Type names the value in help.
func (*Value) Type() string { return "duration" }
