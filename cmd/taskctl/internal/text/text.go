// Package text formats taskctl's values and tables for a terminal. A task's ID, labels and output
// are anyone's text, so it escapes whatever a terminal would obey. It writes only to the writer
// that it is given.
package text

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/docker/go-units"
)

// Printable escapes whatever a terminal would take as a command.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// PrintableLines is Printable, but keeps the ends of lines.
func PrintableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Printable(line)
	}
	return strings.Join(lines, "\n")
}

// Shorten cuts text to most characters.
func Shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}

// Age is the time since a moment, in one unit. It is empty for the zero time.
func Age(since time.Time) string {
	switch span := time.Since(since); {
	case since.IsZero():
		return ""
	case span < 2*time.Minute:
		return strconv.Itoa(max(int(span.Seconds()), 0)) + "s"
	case span < 2*time.Hour:
		return strconv.Itoa(int(span.Minutes())) + "m"
	case span < 48*time.Hour:
		return strconv.Itoa(int(span.Hours())) + "h"
	default:
		return strconv.Itoa(int(span.Hours()/24)) + "d"
	}
}

// Span is a duration with no more digits than matter.
func Span(span time.Duration) string {
	switch {
	case span < time.Second:
		return span.Round(time.Millisecond).String()
	case span < time.Minute:
		return span.Round(100 * time.Millisecond).String()
	default:
		return span.Round(time.Second).String()
	}
}

// Clock is empty for the zero time.
func Clock(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02 15:04:05.000 MST")
}

// Bytes is a size in binary units.
func Bytes(size uint64) string { return units.BytesSize(float64(size)) }

// Count is a number and a noun that takes an s.
func Count(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return strconv.Itoa(count) + " " + noun
}

// Pairs writes a map as sorted entries.
func Pairs(values map[string]string, separator string) string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, name+separator+values[name])
	}
	return strings.Join(entries, " ")
}
